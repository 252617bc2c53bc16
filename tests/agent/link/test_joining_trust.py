"""Whom a host trusts, in each way that a coordinator can have TLS."""

import shutil
import ssl

import pytest
import trustme
from msgspec.structs import replace

from hostler.agent.link import certificates
from hostler.agent.link.joining import read_token
from hostler.agent.link.trust import Trust
from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.secret import Secret
from tests.agent.link.joining_rig import Hub, Relay, Remote


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path)


@pytest.fixture
def root():
    return trustme.CA()


def issue(hub, authority, *extra, name="localhost", ca_pem=""):
    cert, key, leaf = hub.folder / "cert.pem", hub.folder / "key.pem", authority.issue_cert(name)
    cert.write_bytes(b"".join(blob.bytes() for blob in (*leaf.cert_chain_pems, *extra)))
    leaf.private_key_pem.write_to_path(key)
    hub.serve(tls_cert=cert, tls_key=key, ca_pem=ca_pem)


def pem(authority):
    return authority.cert_pem.bytes().decode()


@pytest.mark.parametrize("whose", ["ours", "the user's"])
async def test_a_self_signed_certificate_is_pinned(hub, tmp_path, whose):
    if whose == "the user's":
        cert, key = certificates.ensure(tmp_path / "hub")
        hub.serve(tls_cert=cert, tls_key=key)
    async with hub.running():
        host = await hub.joined("a")
    async with hub.running(), hub.linked(host):
        assert not hub.caveats
    shutil.rmtree(tmp_path / "hub")
    certificates.ensure(tmp_path / "hub")
    async with hub.running():
        with pytest.raises(Refused, match="other than the pinned one"):
            await host.link(None)
        assert not hub.links.lines


@pytest.mark.parametrize("root_is_in", ["the chain", "ca_file", "nothing"])
async def test_a_private_authority_needs_only_the_token_and_can_renew(hub, root, root_is_in):
    issuer = root.create_child_ca()
    extra = [root.cert_pem] if root_is_in == "the chain" else []
    issue(hub, issuer, *extra, ca_pem=pem(root) if root_is_in == "ca_file" else "")
    async with hub.running():
        host = Remote(hub.folder, "a")
        await host.join(read_token((await hub.token("a")).encode()))
        assert not hub.caveats
        issue(hub, issuer if root_is_in == "nothing" else root.create_child_ca())
        async with hub.linked(host):
            pass
        # The listener follows the file, and the host checks both the issuer and the name.
        for stranger, name in ((trustme.CA(), "localhost"), (issuer, "other.example.com")):
            issue(hub, stranger, name=name)
            with pytest.raises(Refused, match="is not trusted"):
                await host.link(None)


async def test_a_certificate_with_no_known_issuer_works_with_a_warning(hub, root):
    issue(hub, root)
    async with hub.running():
        host = await hub.joined("a")
        assert "will not trust a renewed certificate" in hub.caveats[0]
        (hub.folder / "key.pem").write_text("half written")
        async with hub.linked(host):
            pass


@pytest.mark.parametrize("ca_file_on", ["coordinator", "host"])
async def test_behind_a_tls_proxy_with_a_path_prefix(hub, root, ca_file_on):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    root.issue_cert("localhost").configure_cert(context)
    async with Relay(hub.port, strip=b"/ci").running(context) as relay:
        ours, theirs = (pem(root), "") if ca_file_on == "coordinator" else ("", pem(root))
        hub.serve(url=f"https://localhost:{relay.port}/ci", ca_pem=ours)
        async with hub.running(), hub.linked(await hub.joined("a", ca_pem=theirs)):
            paths = [head.split()[1] for head in relay.heads]
            assert paths == ["/ci/agent/join", "/ci/agent/link"]
            token = await hub.token()
            bare = replace(token, address=replace(token.address, trust=Trust()))
            with pytest.raises(Refused, match="ca_file"):
                await Remote(hub.folder, "b").join(bare)


async def test_the_pin_holds_through_the_hosts_proxy(hub):
    async with hub.running(), Relay(hub.port).running() as relay:
        proxy = Secret(f"http://me:hunter2@127.0.0.1:{relay.port}")
        async with hub.linked(await hub.joined("a", proxy=proxy)):
            assert [head.split()[0] for head in relay.heads] == ["CONNECT"] * 2
            assert "Bearer" not in "".join(relay.heads)
        token = await hub.token()
        wrong = replace(token, address=replace(token.address, trust=Trust(b"0" * 32)))
        with pytest.raises(Refused, match="other than the pinned one"):
            await Remote(hub.folder, "b", proxy=proxy).join(wrong)
    with pytest.raises(Unavailable, match="cannot connect") as caught:
        await Remote(hub.folder, "b", proxy=proxy).join(token)
    assert "hunter2" not in str(caught.value)
