"""Tokens, joins and the inventory, over real TLS."""

import asyncio
import socket

import msgspec
import pytest

from hostler.agent.daemon import remote
from hostler.agent.link import membership
from hostler.agent.link.dialling import Dialler, Revoked
from hostler.agent.link.joining import Address, Token, read_token
from hostler.agent.link.trust import Trust
from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.providers.agents.inventory import handle
from tests.agent.link.joining_rig import Hub, Remote
from tests.agent.rig import pool

TOKEN = Token(Address("https://ci.example.com/hostler", Trust(b"f" * 32)), "s" * 43)


@pytest.fixture
async def hub(tmp_path):
    async with Hub(tmp_path).running() as hub:
        yield hub


def test_a_token_survives_pasting_and_says_when_it_has_not():
    text = TOKEN.encode()
    assert read_token(f' "{text[:20]}\r\n  {text[20:]}\u200b"\n') == TOKEN
    swapped = text[:40] + text[40:50][::-1] + text[50:]
    for damaged in (*(text[:-cut] for cut in range(1, 40)), swapped, text + "next", text + "é"):
        with pytest.raises(Refused, match="cut short or damaged"):
            read_token(damaged)
    with pytest.raises(Refused, match="newer Hostler"):
        read_token(text.replace("hostler1", "hostler2"))
    with pytest.raises(Refused, match="not a token"):
        read_token("ghp_abc")


async def test_a_join_leaves_secrets_on_the_host_alone(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Ann's Mac mini.local")
    host, token = Remote(tmp_path, "a"), await hub.token()
    member = await host.join(token)
    assert member.name == "ann-s-mac-mini"
    assert membership.read(host.folder) == member
    assert (host.folder / "membership.json").stat().st_mode & 0o777 == 0o600
    shown = msgspec.json.encode(list(hub.disk.records.values())).decode() + repr((member, token))
    assert member.credential not in shown
    assert token.secret not in shown


async def test_a_token_admits_one_host_until_it_expires(hub, tmp_path):
    token, late = await hub.token(), await hub.token(ttl_s=60)
    joins = (Remote(tmp_path, name).join(token, name) for name in "abc")
    outcomes = await asyncio.gather(*joins, return_exceptions=True)
    assert sum("has been used" in str(outcome) for outcome in outcomes) == 2
    hub.skew_s = 61
    for _ in range(2):  # before and after the next invitation has cleared it away
        with pytest.raises(Refused, match="has expired"):
            await Remote(tmp_path, "d").join(late, "d")
        await hub.token()
    assert not hub.inventory.has_invited(late.secret)
    assert len(hub.inventory.members()) == 1


@pytest.mark.parametrize("lost_by", ["the network", "the store"])
async def test_a_join_whose_reply_was_lost_can_be_repeated(hub, tmp_path, monkeypatch, lost_by):
    host, token = Remote(tmp_path, "a"), await hub.token()
    owner, method = (Dialler, "join") if lost_by == "the network" else (hub.store, "put")
    call = getattr(owner, method)

    async def lose_the_reply(*arguments):
        await call(*arguments)
        raise Unavailable("the reply was lost")

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, lose_the_reply)
        with pytest.raises(HostlerError, match="the reply was lost"):
            await host.join(token, "a")
    with pytest.raises(Refused, match="already an agent called a"):
        await hub.token("a")
    hub.skew_s = 7200
    await host.join(token, "a")
    async with hub.linked(host):
        assert list(hub.inventory.members()) == ["a"]


async def test_a_name_is_taken_until_its_agent_is_revoked(hub, tmp_path):
    old, new, token = await hub.joined("a"), Remote(tmp_path, "new"), await hub.token()
    for name, why in (("A", "already an agent"), ("Local", "inside `serve`"), ("a/b", "letters")):
        with pytest.raises(Refused, match=why):
            await new.join(token, name)
    with pytest.raises(Refused, match="already joined, as a"):
        await old.join(token, "b")
    assert membership.read(old.folder) == old.member

    await hub.inventory.drain("a", True)
    await hub.inventory.revoke("a")
    await new.join(token, "a")
    async with hub.linked(new):
        assert hub.provider.capacity(pool("linux"), ()).count == 4
        with pytest.raises(Revoked):
            await old.link(None)


async def test_unused_tokens_are_listed_and_end_by_their_name_or_id(hub, tmp_path):
    tokens = [await hub.token(name) for name in ("a", "b", "")]
    await hub.joined("a")
    await hub.token("expired", ttl_s=1)
    hub.skew_s = 2
    invitations = hub.inventory.invitations()
    assert [each.name for each in invitations] == ["a", "b", ""]
    for left, name in zip((2, 1, 0), ("a", "b", handle(invitations[2])), strict=True):
        await hub.inventory.revoke(name)
        assert len(hub.inventory.invitations()) == left
    for token in tokens:
        with pytest.raises(Refused, match="has expired"):
            await Remote(tmp_path, "late").join(token, "late")
    assert not hub.inventory.members()


async def test_drain_revocation_and_tokens_survive_a_restart(tmp_path):
    hub = Hub(tmp_path)
    async with hub.running():
        drained, revoked, token = await hub.joined("a"), await hub.joined("b"), await hub.token()
        await hub.inventory.drain("a", True)
        await hub.inventory.revoke("b")
    async with hub.running(), hub.linked(drained):
        assert hub.provider.capacity(pool("linux"), ()).count == 0
        await hub.inventory.drain("a", False)
        assert hub.provider.capacity(pool("linux"), ()).count == 4
        with pytest.raises(Revoked, match="Agent b was revoked"):
            await revoked.link(None)
        await revoked.join(token, "b")
    async with hub.running(), hub.linked(revoked):
        assert hub.provider.capacity(pool("linux"), ()).count == 4


async def test_plain_http_off_loopback_is_refused_before_anything_is_sent(tmp_path):
    host, address = Remote(tmp_path, "a"), Address("http://ci.example.com")
    with pytest.raises(Refused, match="--allow-http"):
        await host.join(Token(address, "secret"))
    member = membership.Membership(name="a", installation="ci", address=address, credential="c")
    host.folder.mkdir()
    membership.save(member, host.folder)
    with pytest.raises(Refused, match="--allow-http"):
        await remote.run(host.config, allow_http=False)
    address.check_private(allow_http=True)
    Address("http://[::1]:8080").check_private(allow_http=False)


@pytest.mark.parametrize(
    ("name", "stored", "why"),
    [
        ("other", "", "has not joined"),
        ("membership.json", "{", "damaged"),
        ("agent.format", "2", "newer"),
    ],
)
async def test_an_agent_with_no_usable_credential_says_why(tmp_path, name, stored, why):
    host = Remote(tmp_path, "a")
    host.folder.mkdir()
    (host.folder / name).write_text(stored)
    with pytest.raises(Refused, match=why):
        await remote.run(host.config, allow_http=False)
