import asyncio
import gzip
import socket
import ssl
import traceback

import pytest
import trustme
from aiohttp import web
from yarl import URL

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Runner
from hostler.core.model.scope import Repository
from hostler.core.model.secret import Secret
from hostler.core.network import bypasses_proxy
from hostler.core.ports import Removal
from hostler.github.client import rest, transport
from hostler.github.client.transport import api_url
from tests.github.servers import (
    ACME,
    TOKEN,
    client,
    no_runners,
    proxying,
    runners_page,
    serving,
)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_pem(authority):
    return authority.cert_pem.bytes().decode()


@pytest.fixture
def tls(authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def dead_address():
    with socket.socket() as bound:  # but not listening
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


async def listing(url, **options):
    async with client(url, **options) as github:
        return await github.runners.list(ACME)


async def failure(kind, url, **options):
    with pytest.raises(kind) as caught:
        await listing(url, **options)
    printed = "".join(traceback.format_exception(caught.value.with_traceback(None)))
    assert TOKEN not in printed
    assert "hunter" not in printed
    return caught.value


@pytest.mark.parametrize(
    ("web_url", "api"),
    [
        ("https://github.com", "https://api.github.com"),
        ("https://www.GitHub.com", "https://api.github.com"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://git.corp.example:8443", "https://git.corp.example:8443/api/v3"),
        ("https://github.com.example", "https://github.com.example/api/v3"),
        ("https://notghe.com", "https://notghe.com/api/v3"),
    ],
)
def test_the_api_address_follows_from_the_web_address(web_url, api):
    assert api_url(web_url) == api


@pytest.mark.parametrize(
    ("url", "entry", "bypassed"),
    [
        ("https://git.corp.example", "*", True),
        ("https://git.corp.example", "corp.example", True),
        ("https://git.corp.example", ".CORP.example", True),
        ("https://git.corp.example", "*.corp.example", True),
        ("https://git.corp.example", "git.corp.example:443", True),
        ("https://git.corp.example", "git.corp.example:8443", False),
        ("https://git.corp.example", "orp.example", False),
        ("https://git.corp.example", "", False),
        ("https://192.0.2.7", "192.0.2.0/24", True),
        ("https://192.0.2.7", "192.0.2.70", False),
        ("https://[2001:db8::1]", "2001:db8::/32", True),
    ],
)
def test_no_proxy_takes_domains_ports_and_networks(url, entry, bypassed):
    assert bypasses_proxy(URL(url), ["other.example", entry]) is bypassed


async def test_connecting_makes_no_call_and_an_unreachable_github_is_unavailable(dead_address):
    async with client(f"http://{dead_address}") as github:
        assert not any(github.budget().calls.values())
        with pytest.raises(Unavailable, match=f"cannot connect to {dead_address}") as caught:
            await github.runners.list(ACME)
        assert caught.value.retry_after_s > 0
        assert github.budget().calls["no_answer"] == 1


async def test_requests_carry_the_headers_that_github_asks_for():
    async with serving(no_runners) as (url, requests):
        await listing(url)
    [request] = requests
    assert request.path == "/api/v3/orgs/acme/actions/runners"
    assert request.headers["Authorization"].lower() == f"bearer {TOKEN}"
    assert request.headers["Accept"] == "application/vnd.github+json"
    assert request.headers["X-GitHub-Api-Version"] == "2022-11-28"
    assert request.headers["User-Agent"].startswith("hostler/")


async def test_names_stay_text_in_an_address():
    async with serving(no_runners) as (url, requests), client(url) as github:
        await github.runners.remove(Runner("a&b=c #{d}+%41", ACME))
        with pytest.raises(Unavailable):
            await github.jobs.read(Repository("acme/a/b?c", public=False), 1)
    assert requests[0].query["name"] == "a&b=c #{d}+%41"
    assert requests[1].raw_path == "/api/v3/repos/acme/a%2Fb%3Fc/actions/jobs/1"


async def test_a_private_authority_is_trusted_only_once_it_is_named(tls, ca_pem):
    async with serving(no_runners, tls=tls) as (url, requests):
        assert "`network.ca_file`" in str(await failure(Refused, url))
        assert not requests
        assert await listing(url, ca_pem=ca_pem) == []


async def test_naming_an_authority_keeps_the_systems(tls, authority, monkeypatch):
    other = trustme.CA().cert_pem.bytes().decode()
    with authority.cert_pem.tempfile() as system_bundle:
        monkeypatch.setenv("SSL_CERT_FILE", system_bundle)
        async with serving(no_runners, tls=tls) as (url, _):
            assert await listing(url, ca_pem=other) == []


async def test_a_bundle_without_certificates_is_refused(dead_address):
    error = await failure(Refused, f"https://{dead_address}", ca_pem="not PEM")
    assert "`network.ca_file`" in str(error)


@pytest.mark.parametrize("secure", [True, False])
async def test_calls_go_through_the_proxy_with_its_password(secure, tls, ca_pem):
    async with (
        proxying("ci:hunter@2") as (address, heads),
        serving(no_runners, tls=tls if secure else None) as (url, requests),
    ):
        proxy = Secret(f"http://ci:hunter%402@{address}")
        assert await listing(url, proxy=proxy, ca_pem=ca_pem) == []
    [head] = heads
    assert head.startswith("CONNECT" if secure else f"GET {url}/")
    if secure:
        assert TOKEN not in head
        assert "Proxy-Authorization" not in requests[0].headers


@pytest.mark.parametrize("scheme", ["https", "http"])
async def test_a_wrong_proxy_password_is_refused_and_not_shown(scheme, dead_address):
    async with proxying("ci:right") as (address, _):
        proxy = Secret(f"http://ci:hunter2@{address}")
        error = await failure(Refused, f"{scheme}://{dead_address}", proxy=proxy)
    assert "407" in str(error)
    assert "`network.proxy`" in str(error)


async def test_a_dead_or_misspelt_proxy_does_not_show_its_password(dead_address):
    url = f"https://{dead_address}"
    await failure(Unavailable, url, proxy=Secret(f"http://ci:hunter2@{dead_address}"))
    await failure(Refused, url, proxy=Secret("http://ci:hunter2@127.0.0.1:port"))


async def test_no_proxy_goes_direct_and_the_environment_is_not_read(monkeypatch):
    async with proxying("ci:x") as (address, heads), serving(no_runners) as (url, requests):
        monkeypatch.setenv("http_proxy", f"http://{address}")
        await listing(url)
        await listing(url, proxy=Secret(f"http://{address}"), no_proxy=("127.0.0.1",))
    assert (len(requests), heads) == (2, [])


async def test_a_token_that_cannot_be_a_header_is_refused_and_not_shown():
    async with serving(no_runners) as (url, requests):
        assert "`github.token`" in str(await failure(Refused, url, token=f"{TOKEN}\nx: y"))
    assert not requests


@pytest.mark.parametrize("status", [301, 302, 307])
async def test_a_redirect_is_followed_with_the_same_method_and_token(status):
    def moved(request):
        if request.path == "/moved":
            return web.Response(status=204 if request.method == "DELETE" else 404)
        return web.Response(status=status, headers={"Location": "/moved"})

    async with serving(moved) as (url, requests), client(url) as github:
        assert await github.runners.remove(Runner("r1", ACME, id=1)) is Removal.GONE
    assert (requests[-1].method, requests[-1].path) == ("DELETE", "/moved")
    assert TOKEN in requests[-1].headers["Authorization"]


@pytest.mark.parametrize(
    "pointer",
    [
        lambda url: web.Response(status=307, headers={"Location": url}),
        lambda url: runners_page([1], total=2, next_page=url),
    ],
    ids=["redirect", "link"],
)
async def test_the_token_never_follows_a_pointer_to_another_origin(pointer):
    async with (
        serving(no_runners) as (elsewhere, strayed),
        serving(lambda _: pointer(elsewhere)) as (url, _),
    ):
        assert "`github.url`" in str(await failure(Refused, url))
    assert not strayed


async def test_redirects_and_pages_that_never_end_are_cut_off():
    async with serving(lambda r: web.Response(status=302, headers={"Location": r.path})) as (
        url,
        _,
    ):
        assert "3 redirects" in str(await failure(Refused, url))
    async with serving(lambda r: runners_page([1], next_page=r.url)) as (url, requests):
        await failure(Unavailable, url)
    assert len(requests) == rest.MAX_PAGES


async def test_a_reply_is_bounded_after_it_is_inflated():
    body = gzip.compress(b" " * (transport.MAX_REPLY_BYTES + 1), 1)
    headers = {"Content-Encoding": "gzip"}
    async with serving(lambda _: web.Response(body=body, headers=headers)) as (url, _):
        assert "larger than 16 MiB" in str(await failure(Unavailable, url))


async def test_a_reply_that_stalls_times_out(monkeypatch):
    async def stall(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    monkeypatch.setattr(transport, "TIMEOUT_S", 0.05)
    async with serving(stall) as (url, _):
        assert "timed out" in str(await failure(Unavailable, url))


async def test_a_dropped_connection_is_unavailable():
    def drop(request):
        request.transport.abort()
        return web.Response()

    async with serving(drop) as (url, _):
        assert "connection broke" in str(await failure(Unavailable, url))


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (200, b"<html>Sign in</html>", Unavailable),
        (200, b"{}", Unavailable),
        (200, b'{"total_count": 1, "runners": [{"id": 1}]}', Unavailable),
        (304, b"", Refused),
        (400, b"\xff", Refused),
        (401, b'{"message": "Bad credentials: %s"}' % TOKEN.encode(), Refused),
        (422, b'{"errors": [3]}', Refused),
        (502, b"<html>hunter</html>", Unavailable),
        (520, b"", Unavailable),
    ],
)
async def test_every_odd_reply_becomes_an_error_with_the_request_id(status, body, kind):
    headers = {"X-GitHub-Request-Id": "AB:12", "Date": "some day"}
    async with serving(lambda _: web.Response(status=status, body=body, headers=headers)) as (
        url,
        _,
    ):
        error = await failure(kind, url)
    assert f"{status} to GET /api/v3/orgs/acme/actions/runners (request id AB:12)" in str(error)


async def test_an_outage_passes_on_when_to_retry():
    async with serving(lambda _: web.Response(status=503, headers={"Retry-After": "90"})) as (
        url,
        _,
    ):
        assert (await failure(Unavailable, url)).retry_after_s == 90
