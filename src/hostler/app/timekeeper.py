"""Giving `SteadyClock` this host's clocks, and GitHub's date whenever it is in doubt."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from hostler.core.backoff import Exponential
from hostler.core.timekeeping import AGREE_WITHIN_S, SteadyClock
from hostler.elapsed import elapsed

log = structlog.get_logger()

LOOK_EVERY_S = 1
# The header has whole seconds, so it has surely changed after this long.
TICKS_WITHIN_S = 1.5
ASK_AGAIN = Exponential(first_s=1, longest_s=60)


def host_clock() -> SteadyClock:
    return SteadyClock(time.time, elapsed)


class Timekeeper:
    def __init__(self, clock: SteadyClock, ask: Callable[[], Awaitable[float | None]]) -> None:
        self._clock = clock
        self._ask = ask

    async def compare(self) -> bool:
        """Ask GitHub, and say whether that has set the clock."""
        if (date := await self._date()) is None:
            return False
        before = self._clock()
        if was_set := self._clock.witness(date):
            log.warning("set Hostler's time by GitHub's", by_s=round(self._clock() - before))
        return was_set

    async def _date(self) -> float | None:
        """A date that disagrees counts only if it is seen to run, as one from a cache does not."""
        first = await self._ask()
        if first is None or self._clock.agrees_with(first):
            return first
        await asyncio.sleep(TICKS_WITHIN_S)
        second = await self._ask()
        return second if second is not None and 0 < second - first <= AGREE_WITHIN_S else None

    async def run(self, on_set: Callable[[], None]) -> None:
        while True:
            delays = ASK_AGAIN.delays()
            while self._clock.in_doubt:
                await asyncio.sleep(next(delays))
                if await self.compare():
                    on_set()
            await asyncio.sleep(LOOK_EVERY_S)
