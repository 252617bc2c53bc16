"""A fixed number of places in which to receive a body, which a stalled sender cannot hog.

A sender starts with `SLACK_S` in hand. Time uses that up, and each byte earns some back, never
beyond `SLACK_S`; so silence and a trickle both run out. One that has run out keeps its place only
while nobody is waiting. A free place goes to the newest in the queue, or each stalled sender ahead
of a prompt one would cost it another wait.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

SLACK_S = 2
MIN_BYTES_PER_S = 256 * 2**10


_CHECK_S = 0.25


class Evicted(Exception):
    """The sender had stalled, and another needed its place."""


class Place:
    def __init__(self, tenure: asyncio.Timeout, wanted: Callable[[], bool]) -> None:
        self._tenure = tenure
        self._wanted = wanted
        self._loop = asyncio.get_running_loop()
        self._slack_s: float = SLACK_S
        self._timer = self._loop.call_later(_CHECK_S, self._check)

    def received(self, size_bytes: int) -> None:
        self._slack_s = min(self._slack_s + size_bytes / MIN_BYTES_PER_S, SLACK_S)

    def keep(self) -> None:
        """Nothing more is due from the sender, so it can no longer stall."""
        self._timer.cancel()

    def _check(self) -> None:
        # Counted in checks, not by the clock, so that a pause of our own is not held against it.

        self._slack_s = max(0, self._slack_s - _CHECK_S)
        if not self._slack_s and self._wanted():
            self._tenure.reschedule(self._loop.time())
        else:
            self._timer = self._loop.call_later(_CHECK_S, self._check)


class Places:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: dict[asyncio.Event, None] = {}  # an ordered set

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Place]:
        """Wait for a place. Eviction interrupts whatever the block awaits, and raises `Evicted`."""
        await self._acquire()
        tenure = asyncio.timeout(None)
        place = Place(tenure, lambda: bool(self._queue))
        try:
            async with tenure:
                yield place
        except TimeoutError:
            if tenure.expired():
                raise Evicted from None
            raise
        finally:
            place.keep()
            self._release()

    async def _acquire(self) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.Event()
        self._queue[turn] = None
        try:
            await turn.wait()
        except asyncio.CancelledError:
            if turn.is_set():
                self._release()
            else:
                del self._queue[turn]
            raise

    def _release(self) -> None:
        if self._queue:
            turn, _ = self._queue.popitem()
            turn.set()
        else:
            self._free += 1
