"""Asking GitHub for the date, through a proxy that may answer from its cache."""

import asyncio

import pytest

from hostler.app.timekeeper import Timekeeper
from hostler.core.timekeeping import SteadyClock
from tests.support.virtual import clock, virtual_time

HOUR = 3600


async def times_set(steady, date):
    async def ask():
        return date()

    keeper, sets = Timekeeper(steady, ask), []
    if await keeper.compare():
        sets.append(clock())
    running = asyncio.create_task(keeper.run(lambda: sets.append(clock())))
    await asyncio.sleep(HOUR)
    running.cancel()
    return len(sets)


@pytest.mark.parametrize("kept_s", [300, 100 * HOUR])
@virtual_time
async def test_a_cached_date_never_sets_the_clock(kept_s):
    steady, first = SteadyClock(clock, clock), clock() - 100
    assert await times_set(steady, lambda: clock() - (clock() - first) % kept_s) == 0
    assert steady() == pytest.approx(clock(), abs=0.01)


@virtual_time
async def test_a_running_date_sets_a_wrong_clock_once():
    steady = SteadyClock(lambda: clock() + HOUR, clock)
    assert await times_set(steady, lambda: int(clock())) == 1
    assert steady() == pytest.approx(clock(), abs=1)
