"""Giving `SteadyClock` this host's clocks, and GitHub's date whenever it is in doubt."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from hostler.core.backoff import Exponential
from hostler.core.timekeeping import SteadyClock
from hostler.elapsed import elapsed

log = structlog.get_logger()

LOOK_EVERY_S = 1
ASK_AGAIN = Exponential(first_s=1, longest_s=60)


def host_clock() -> SteadyClock:
    return SteadyClock(time.time, elapsed)


class Timekeeper:
    def __init__(self, clock: SteadyClock, ask: Callable[[], Awaitable[float | None]]) -> None:
        self._clock = clock
        self._ask = ask

    async def compare(self) -> bool:
        """Ask GitHub once, and say whether that has set the clock."""
        if (date := await self._ask()) is None:
            return False
        before = self._clock()
        if was_set := self._clock.witness(date):
            log.warning("set Hostler's time by GitHub's", by_s=round(self._clock() - before))
        return was_set

    async def run(self, on_set: Callable[[], None]) -> None:
        while True:
            delays = ASK_AGAIN.delays()
            while self._clock.in_doubt:
                await asyncio.sleep(next(delays))
                if await self.compare():
                    on_set()
            await asyncio.sleep(LOOK_EVERY_S)
