"""A `Channel` on a WebSocket, the same at both ends."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from aiohttp import (
    ClientError,
    ClientWebSocketResponse,
    WebSocketError,
    WSMessage,
    WSMsgType,
    web,
)

from hostler.agent.link.channel import Channel, Closed
from hostler.agent.tasks import race
from hostler.core.model.errors import Malformed
from hostler.net.rate_limit import TokenBucket

PING_AFTER_S = 20  # Ping after this much silence. aiohttp then waits half as long for an answer.
PULSE_EVERY_S = 2
MAX_FRAME_BYTES = 8 * 2**20
CLOSE_TIMEOUT_S = 1

_MAX_REASON_BYTES = 123  # what a close frame holds
_BROKE = "the connection broke"


class FrameLimit(TokenBucket):
    """A bound on the work that one agent can cause. It is slowed, and nothing is dropped."""

    BURST = 1000
    FRAMES_PER_S = 500
    BYTES_PER_FRAME = 4096  # A larger frame counts as several.

    def __init__(self) -> None:
        super().__init__(self.BURST, self.FRAMES_PER_S)

    async def admit(self, size_bytes: int) -> None:
        await self.acquire(1 + size_bytes / self.BYTES_PER_FRAME)


class Socket:
    """A channel on a WebSocket. Open that with `autoping=False`, so that pings are limited too."""

    def __init__(
        self,
        socket: web.WebSocketResponse | ClientWebSocketResponse,
        limit: FrameLimit | None = None,
    ) -> None:
        self._socket = socket
        self._limit = limit
        self._reason = ""
        self._closed = asyncio.Event()
        self._on_frame: Callable[[], None] = lambda: None

    async def carry(self, work: Callable[[Channel], Awaitable[object]]) -> str:
        """Run `work` on this channel until either has ended, and return why the channel closed."""

        async def use() -> None:
            try:
                await work(self)
            except (Closed, Malformed) as error:
                self.close(str(error))

        try:
            await race(use(), self._closed.wait())
        finally:
            self.close("the other end has stopped")
            farewell = self._reason.encode(errors="replace")[:_MAX_REASON_BYTES]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT_S):
                    await self._socket.close(message=farewell.decode(errors="ignore").encode())
        return self._reason

    async def take_pulse(self, on_life: Callable[[], None]) -> None:
        """Until cancelled, make the other end show that it runs, and tell of each sign of that."""
        self._on_frame = on_life
        on_life()
        while True:
            await asyncio.sleep(PULSE_EVERY_S)
            with contextlib.suppress(OSError, ClientError):
                await self._socket.ping()

    async def send(self, frame: bytes) -> None:
        self._check_open()
        try:
            await self._socket.send_bytes(frame)
        except (OSError, ClientError):
            # Leave the closing to the reading side, which learns of it too and may have the other
            # end's reason.
            await asyncio.sleep(CLOSE_TIMEOUT_S)
            self.close(_BROKE)
            self._check_open()

    async def receive(self) -> bytes:
        while True:
            self._check_open()
            message = await self._socket.receive()
            if message.type not in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                self.close(_why_closed(message))
            elif self._limit:
                await self._limit.admit(len(message.data))
            self._check_open()
            self._on_frame()
            if message.type is WSMsgType.BINARY:
                return bytes(message.data)
            if message.type is WSMsgType.PING:
                with contextlib.suppress(OSError, ClientError):
                    await self._socket.pong(message.data)

    def close(self, reason: str) -> None:
        if not self._closed.is_set():
            self._reason = reason
            self._closed.set()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise Closed(self._reason)


def _why_closed(message: WSMessage) -> str:
    if message.type is WSMsgType.TEXT:
        return "a malformed message: frames must be binary"
    if isinstance(message.data, TimeoutError):
        return "the other end stopped answering pings"
    if isinstance(message.data, WebSocketError):
        return f"a malformed message: {message.data}"
    return message.extra or _BROKE
