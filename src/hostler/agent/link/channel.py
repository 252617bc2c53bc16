"""The link between a coordinator and one agent.

A `Channel` moves bytes, and is all that a transport has to supply. A `Link` puts messages on it.
Posting never waits, so neither end can block the other; and what waits to be sent is at most one
message of each type for each machine, however slow the channel is.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Protocol

from hostler.agent.link.messages import Message, Update, decode, encode
from hostler.agent.tasks import race
from hostler.core.coalescing_queue import LatestQueue
from hostler.core.model.errors import HostlerError, Malformed

PIPE_FRAMES = 64
# `hostler doctor` closes its test link with this code in place of a reason. It is not an error.
ONLY_A_TEST = "test"


class Closed(HostlerError):
    """The channel has closed. The message is the reason that either end gave."""


class Channel(Protocol):
    """Whole frames, in order, both ways. Once either end closes it, both get `Closed`."""

    async def send(self, frame: bytes) -> None:
        """Send a frame, waiting while the other end is too far behind."""

    async def receive(self) -> bytes:
        """Return the next frame. Those sent before the close come before `Closed`."""

    def close(self, reason: str) -> None:
        """Begin to close. Only the first reason counts."""


class Link:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._outbox: LatestQueue[Update] = LatestQueue()

    def post(self, message: Update) -> None:
        """Have `run` send a message, in place of an unsent one of the same type and machine."""
        self._outbox.put((type(message), message.id), message)

    async def run(self, handle: Callable[[Message], None]) -> str:
        """Carry messages both ways until the link closes, and return why it did."""
        reason = "the other end has stopped"
        try:
            await race(self._read(handle), self._write())
        except (Closed, Malformed) as error:
            reason = str(error)
        finally:
            self.close(reason)
        return reason

    def close(self, reason: str) -> None:
        self._channel.close(reason)

    async def _read(self, handle: Callable[[Message], None]) -> None:
        while True:
            if (message := decode(await self._channel.receive())) is not None:
                handle(message)

    async def _write(self) -> None:
        while True:
            await self._channel.send(encode(await self._outbox.get()))


def pipe() -> tuple[Channel, Channel]:
    """Return the two ends of a channel within one process."""
    there, back = _Lane(), _Lane()
    return _PipeEnd(there, back), _PipeEnd(back, there)


class _Lane:
    """One direction of a pipe."""

    def __init__(self) -> None:
        self.frames: deque[bytes] = deque()
        self.closed: str | None = None
        self.changed = asyncio.Event()

    async def wait(self) -> None:
        self.check_open()
        self.changed.clear()
        await self.changed.wait()

    def check_open(self) -> None:
        if self.closed is not None:
            raise Closed(self.closed)


class _PipeEnd:
    def __init__(self, outward: _Lane, inward: _Lane) -> None:
        self._outward = outward
        self._inward = inward

    async def send(self, frame: bytes) -> None:
        while len(self._outward.frames) >= PIPE_FRAMES:
            await self._outward.wait()
        self._outward.check_open()
        self._outward.frames.append(frame)
        self._outward.changed.set()

    async def receive(self) -> bytes:
        while not self._inward.frames:
            await self._inward.wait()
        self._inward.changed.set()
        return self._inward.frames.popleft()

    def close(self, reason: str) -> None:
        for lane in (self._outward, self._inward):
            if lane.closed is None:
                lane.closed = reason
            lane.changed.set()
