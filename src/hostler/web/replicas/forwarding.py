"""Passing a request, or a WebSocket, to the leader. It knows no routes, and checks no caller."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Mapping
from typing import NoReturn

import aiohttp
from aiohttp import ClientWebSocketResponse, WSMsgType, web
from yarl import URL

from hostler.agent.link import websocket
from hostler.agent.link.joining import Address
from hostler.agent.tasks import race
from hostler.core.model.errors import Unavailable
from hostler.net.bodies import read_up_to
from hostler.net.replies import API_TIMEOUT_S, error
from hostler.net.requests import CUT_SHORT

FORWARDED_HEADER = "Hostler-Forwarded"  # Its value is the scheme that the caller used.
MAX_REQUEST_BYTES = 64 * 2**10
MAX_REPLY_BYTES = 64 * 2**20
MAX_AT_ONCE = 1000  # requests and handshakes; only the leader's consent opens a WebSocket
CONNECT_TIMEOUT_S = 3
# This is longer than the leader's time-out, so that the caller gets the leader's error.
TIMEOUT_S = API_TIMEOUT_S + 2
SILENCE_S = 3 * websocket.PING_AFTER_S

_OF_ONE_HOP = re.compile(
    "connection|content-length|expect|host|keep-alive|proxy-.*|sec-websocket-.*|te|trailer"
    "|transfer-encoding|upgrade",
    re.IGNORECASE,
)
_RELAYED = {WSMsgType.BINARY, WSMsgType.TEXT, WSMsgType.PING, WSMsgType.PONG}

_Socket = web.WebSocketResponse | ClientWebSocketResponse


class Unreachable(Unavailable):
    """The leader gave no answer. It may or may not have acted."""


class _Answered(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


class Forwarder:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._at_once = asyncio.Semaphore(MAX_AT_ONCE)

    async def forward(
        self, request: web.Request, leader: Address, replaced: asyncio.Event
    ) -> web.StreamResponse:
        if leader.plain or not leader.trust.sha256:
            raise Unreachable(
                f"The leader, {leader.url}, has no TLS that can be pinned, so this was not passed "
                "to it. Run the same release on every replica."
            )
        if self._at_once.locked():
            raise Unreachable(f"{MAX_AT_ONCE} requests are already waiting for the leader.")

        async def give_up() -> NoReturn:
            await replaced.wait()
            raise Unreachable(f"{leader.url} stopped leading before it answered.")

        # Pings pass through, so that each end goes on testing the other.
        ours = web.WebSocketResponse(
            autoping=False, compress=False, max_msg_size=websocket.MAX_FRAME_BYTES
        )
        try:
            async with self._at_once, asyncio.timeout(TIMEOUT_S):
                ask = self._ask(request, leader, upgrade=bool(ours.can_prepare(request)))
                theirs = await race(ask, give_up())
        except _Answered as answered:
            return answered.response
        except (aiohttp.ClientError, OSError) as cause:
            raise Unreachable(
                f"The leader, {leader.url}, does not answer ({type(cause).__name__}). One that has "
                "died is replaced in 15 s; otherwise check its server.replica_url."
            ) from None
        await _relay(request, ours, theirs, replaced)
        return ours

    async def _ask(
        self, request: web.Request, leader: Address, *, upgrade: bool
    ) -> ClientWebSocketResponse:
        """Return the leader's WebSocket. Any other answer is raised, as `_Answered`."""
        url = URL(leader.url + request.rel_url.raw_path_qs, encoded=True)
        headers = [*_end_to_end(request.headers), (FORWARDED_HEADER, request.scheme)]
        tls = aiohttp.Fingerprint(leader.trust.sha256)
        if upgrade:
            return await self._session.ws_connect(
                url,
                headers=headers,
                ssl=tls,
                autoping=False,
                max_msg_size=websocket.MAX_FRAME_BYTES,
            )
        body = await _body_of(request)
        async with self._session.request(request.method, url, headers=headers, data=body, ssl=tls):
            raise Unreachable(f"{leader.url} switched protocols unasked.")


@contextlib.asynccontextmanager
async def forwarder() -> AsyncIterator[Forwarder]:
    """Replicas call one another directly, never through `network.proxy`."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, use_dns_cache=False),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        middlewares=[_answering],
    ) as session:
        yield Forwarder(session)


async def _answering(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Here, because `ws_connect` would follow a redirect, and drop a refusal's body."""
    response = await send(request)
    if response.status == 101:
        return response
    async with response:
        body = await read_up_to(MAX_REPLY_BYTES, response.content)
    if body is None:
        raise _Answered(error(502, "The leader's answer is over 64 MiB. Ask the leader itself."))
    headers = _end_to_end(response.headers)
    raise _Answered(web.Response(status=response.status, headers=headers, body=body))


async def _body_of(request: web.Request) -> bytes | None:
    try:
        body = await read_up_to(MAX_REQUEST_BYTES, request.content)
    except CUT_SHORT:
        raise _Answered(error(400, "The body did not arrive whole.")) from None
    if body is None:
        raise _Answered(error(413, f"The body is over {MAX_REQUEST_BYTES} bytes."))
    return body or None


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    """What is not UTF-8 could not be sent on as it came, and is no token of ours anyway."""
    return [
        (name, value.encode(errors="replace").decode())
        for name, value in headers.items()
        if not _OF_ONE_HOP.fullmatch(name)
    ]


async def _relay(
    request: web.Request, ours: web.WebSocketResponse, theirs: _Socket, replaced: asyncio.Event
) -> None:
    async def until_replaced() -> str:
        await replaced.wait()
        return "the leader has changed, or this replica is stopping"

    reason = "the connection broke"
    try:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            await ours.prepare(request)
            reason = await race(_pump(ours, theirs), _pump(theirs, ours), until_replaced())
    finally:
        await asyncio.gather(*(_close(each, reason) for each in (ours, theirs)))
        if request.transport:
            request.transport.abort()  # a close would wait on a peer that never reads


async def _pump(source: _Socket, sink: _Socket) -> str:
    """One frame at a time, so that the leader's rate limit holds the sender back."""
    while True:
        async with asyncio.timeout(SILENCE_S):
            message = await source.receive()
            if message.type not in _RELAYED:
                return message.extra or ""
            data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
            await sink.send_frame(bytes(data), message.type)


async def _close(socket: _Socket, reason: str) -> None:
    # RuntimeError means that the socket never opened.
    with contextlib.suppress(TimeoutError, RuntimeError):
        async with asyncio.timeout(websocket.CLOSE_TIMEOUT_S):
            await socket.close(message=reason.encode())
