import asyncio
import contextlib
import stat

import aiohttp
import pytest
from structlog.testing import capture_logs

from hostler.agent.daemon import mailbox_server
from hostler.agent.daemon.mailbox import MAX_OPEN_REQUESTS, MAX_WAIT_S, Mailbox
from hostler.agent.daemon.runner_cache import RunnerCache
from hostler.agent.drivers.port import SOCKET, Reach
from hostler.core.lifecycle.reports import MAX_NAME_CHARS
from hostler.core.model.errors import Refused
from hostler.core.model.settings import Network
from hostler.guest.protocol import MAX_DETAIL_CHARS, MAX_LOG_CHARS
from tests.support.virtual import clock, virtual_time
from tests.support.waiting import until


class Post:
    """Two machines' mailboxes, and a client that calls them as their guests do."""

    def __init__(self, address, mailboxes, client):
        self.address, self.mailboxes, self.client = address, mailboxes, client
        self.boxes = {name: Mailbox(f"for {name}".encode(), lambda: None) for name in "ab"}
        for name, box in self.boxes.items():
            mailboxes.add(name, box)

    async def call(self, method, path, *, machine="a", token=None, **body):
        token = self.mailboxes.token(machine) if token is None else token
        url, headers = f"{self.mailboxes.url(machine)}/{path}", {"Authorization": f"Bearer {token}"}
        async with self.client.request(method, url, headers=headers, **body) as response:
            return response.status, await response.read()

    async def crowd(self):
        """Open one long poll too many, and return those that are held."""
        polls = [
            asyncio.create_task(self.call("GET", "orders?wait=30"))
            for _ in range(MAX_OPEN_REQUESTS + 1)
        ]
        [refused], held = await asyncio.wait(polls, return_when=asyncio.FIRST_COMPLETED)
        assert refused.result()[0] == 429
        return held


def bind(folder):
    return mailbox_server.bind(folder, Reach.LOOPBACK, folder / SOCKET)


@contextlib.asynccontextmanager
async def mail_server(folder, client):
    endpoint = await bind(folder)
    async with mailbox_server.serving(endpoint, RunnerCache(folder / "runners", Network())):
        yield Post(endpoint.listener.getsockname(), endpoint.mailboxes, client)


@pytest.fixture
async def client():
    async with aiohttp.ClientSession() as client:
        yield client


@pytest.fixture
async def post(tmp_path, client):
    async with mail_server(tmp_path, client) as post:
        yield post


async def test_a_guest_gets_its_bundle_and_each_newer_orders(post):
    assert await post.call("GET", "bundle") == (200, b"for a")
    assert await post.call("GET", "orders?after=0&wait=0") == (204, b"")
    polling = asyncio.create_task(post.call("GET", "orders?after=1&wait=30"))
    post.boxes["a"].put_orders(1, {"seq": 1})
    assert await post.call("GET", "orders?after=0&wait=0") == (200, b'{"seq": 1}')
    post.boxes["a"].put_orders(2, {"seq": 2})
    assert await polling == (200, b'{"seq": 2}')


async def test_a_token_opens_one_mailbox_for_as_long_as_its_machine_lives(post):
    for token in ("", "é", post.mailboxes.token("b")):
        for method, path in (("GET", "bundle"), ("GET", "orders"), ("PUT", "report")):
            assert (await post.call(method, path, token=token))[0] == 401
    post.mailboxes.remove("a")
    assert (await post.call("GET", "bundle"))[0] == 404


async def test_a_report_is_cut_to_size_and_an_older_one_is_ignored(post):
    long = "<" + "x" * 9000 + ">"
    strings = dict.fromkeys(("detail", "log", "runner_name", "needs_runner"), long)
    assert await post.call("PUT", "report", json={"seq": 2, **strings}) == (204, b"")
    assert await post.call("PUT", "report", json={"seq": 1}) == (204, b"")
    assert [post.boxes["a"].report[key] for key in strings] == [
        long[:MAX_DETAIL_CHARS],
        long[-MAX_LOG_CHARS:],
        *[long[:MAX_NAME_CHARS]] * 2,
    ]


async def test_nonsense_is_refused_and_changes_nothing(post):
    for body in (
        *(b"", b"\xff", b"[]", b"{}", b'{"seq": "1"}', b'{"seq": -1}', b'{"seq": 1e400}'),
        b'{"seq": 1, "orders_seq": 99999999999999999999}',
        b'{"seq": 1, "ending": "bored"}',
        b'{"seq": 1, "detail": "\\ud800"}',
        b'{"seq": 1, "detail": "\xff"}',
        b'{"seq": 1, "x": ' + b"[" * 60_000,
    ):
        assert (await post.call("PUT", "report", data=body))[0] == 400, body[:60]
    assert (await post.call("PUT", "report", json={"seq": 1, "log": "x" * 70_000}))[0] == 413
    for query in ("after=x", "wait=-1", "wait=nan"):
        assert (await post.call("GET", f"orders?{query}"))[0] == 400
    assert post.boxes["a"].report is None


async def test_what_is_not_http_stays_out_of_the_log(post, caplog):
    reader, writer = await asyncio.open_connection(*post.address)
    writer.write(b"GET / HTTP/1.1\r\nAuthorization Bearer t0ken\r\n\r\n")
    assert b" 400 " in await reader.read()
    writer.close()
    assert not caplog.records


async def test_a_guest_that_opens_too_much_shuts_out_only_itself_until_it_hangs_up(post):
    held = await post.crowd()
    assert await post.call("GET", "bundle", machine="b") == (200, b"for b")
    for poll in held:
        poll.cancel()

    async def served():
        return await post.call("GET", "bundle") == (200, b"for a")

    await until(served, timeout=10)


async def test_shutdown_cuts_long_polls_off(tmp_path, client):
    async with mail_server(tmp_path, client) as post:
        held = await post.crowd()
    for result in await asyncio.gather(*held, return_exceptions=True):
        assert isinstance(result, aiohttp.ClientConnectionError)


async def test_the_address_and_tokens_outlast_a_restart(tmp_path, client):
    async with mail_server(tmp_path, client) as post:
        url, token = post.mailboxes.url("a"), post.mailboxes.token("a")
        await post.call("GET", "bundle")
    async with mail_server(tmp_path, client) as post:
        assert post.mailboxes.url("a") == url
        assert await post.call("GET", "bundle", token=token) == (200, b"for a")
    assert stat.S_IMODE((tmp_path / "mailbox.json").stat().st_mode) == 0o600


async def test_a_port_that_stays_taken_is_given_up_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox_server, "BIND_PAUSE_S", 0)
    squatter = await bind(tmp_path)
    with squatter.listener, capture_logs() as logs, (endpoint := await bind(tmp_path)).listener:
        assert endpoint.listener.getsockname()[0] == "127.0.0.1"
    before, after = squatter.mailboxes, endpoint.mailboxes
    assert (after.url("a") != before.url("a"), after.token("a")) == (True, before.token("a"))
    assert "port is taken" in logs[0]["event"]


async def test_a_damaged_key_is_reported_and_left_as_it_is(tmp_path):
    (tmp_path / "mailbox.json").write_text("{")
    with pytest.raises(Refused, match=r"mailbox\.json is damaged.*delete it"):
        await bind(tmp_path)
    assert (tmp_path / "mailbox.json").read_text() == "{"


@virtual_time
async def test_a_long_poll_is_capped():
    began = clock()
    assert await Mailbox(b"", lambda: None).orders(0, 3600) is None
    assert clock() - began == MAX_WAIT_S


@virtual_time
async def test_a_flood_is_slowed_once_its_burst_is_spent():
    mailbox, began = Mailbox(b"", lambda: None), clock()
    admitted_after = []
    for _ in range(600):
        async with mailbox.admit():
            admitted_after.append(clock() - began)
    assert (admitted_after[90], admitted_after[-1]) == (0, pytest.approx(10, abs=0.01))
