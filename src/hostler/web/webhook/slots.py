"""A fixed number of slots in which to receive a body, which a stalled sender cannot hog.

A sender starts with `SLACK_S` in hand. Time uses that up, and each byte earns some back, never
beyond `SLACK_S`; so silence and a trickle both run out. One that has run out keeps its slot only
while nobody is waiting. A free slot goes to the newest in the queue, or each stalled sender ahead
of a prompt one would cost it another wait.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

SLACK_S = 2
MIN_BYTES_PER_S = 256 * 2**10

_CHECK_S = 0.25


class Evicted(Exception):
    """The sender had stalled, and another needed its slot."""


class Slot:
    def __init__(self, eviction: asyncio.Timeout, wanted: Callable[[], bool]) -> None:
        self._eviction = eviction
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
        # Slack is counted in checks, so that a pause of our own is not held against the sender.
        self._slack_s = max(0, self._slack_s - _CHECK_S)
        if not self._slack_s and self._wanted():
            self._eviction.reschedule(self._loop.time())
        else:
            self._timer = self._loop.call_later(_CHECK_S, self._check)


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: dict[asyncio.Event, None] = {}  # an ordered set

    @asynccontextmanager
    async def take(self) -> AsyncIterator[Slot]:
        """Wait for a slot. Eviction interrupts whatever the block awaits, and raises `Evicted`."""
        await self._acquire()
        eviction = asyncio.timeout(None)
        slot = Slot(eviction, lambda: bool(self._queue))
        try:
            async with eviction:
                yield slot
        except TimeoutError:
            if eviction.expired():
                raise Evicted from None
            raise
        finally:
            slot.keep()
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
