"""Schedules on virtual time, which starts on a Friday at 09:00 in Berlin."""

import asyncio
from zoneinfo import ZoneInfo

import pytest

from hostler.core.model.pools import Schedule
from tests.fakes.world import World, pool
from tests.support.virtual import EPOCH, clock, virtual_time

CLOSED = (
    "at its max of 0 under its schedule for mon-sun 09:02-09:12 Europe/Berlin, "
    "until Friday 09:12 Europe/Berlin, when that rises to 20."
)


def between(first, last, **sizes):
    """Those minutes after the start."""
    zone, start_s = ZoneInfo("Europe/Berlin"), 9 * 3600 + first * 60
    return (Schedule(zone=zone, start_s=start_s, length_s=(last - first) * 60, **sizes),)


async def minute(number):
    await asyncio.sleep(EPOCH + number * 60 - clock())


@virtual_time
async def test_sizes_change_on_the_minute_and_no_machine_is_replaced_for_it():
    async with World(pool(min=1, schedules=between(2, 10, min=3)), reconcile_s=3600) as world:
        await minute(1.99)
        assert (len(world.provider.made), world.views.pools()[0].schedule) == (1, None)
        await minute(2.02)
        (view,) = world.views.pools()
        assert (view.min, view.machines, view.schedule.until) == (3, 3, EPOCH + 600)
        await minute(11)
        assert (len(world.provider.made), len(world.listening)) == (3, 1)
        resized = [line["min"] for line in world.logs if line["event"] == "pool resized"]
        assert resized == [3, 1]


@pytest.mark.parametrize("keys", [{}, {"registration": "token"}, {"scale_set": True}])
@virtual_time
async def test_a_max_of_0_ends_no_job_and_tells_the_next_until_when(keys):
    async with World(
        pool(warm=1, idle_timeout_s=30, schedules=between(2, 12, max=0), **keys)
    ) as world:
        running = world.queue(300)
        await minute(4)
        waiting = world.queue(5)
        await world.finish(running)
        await world.crash()
        await world.start()
        await minute(11.9)
        assert (waiting.status, len(world.provider.instances)) == ("queued", 0)
        assert (await world.explain(waiting)).endswith(CLOSED)
        await world.finish(waiting, within=120)


@virtual_time
async def test_another_obstacle_is_not_blamed_on_a_schedule():
    async with World(pool(schedules=between(0, 10, max=2)), slots=0) as world:
        job = world.queue()
        await minute(1)
        assert "schedule" not in await world.explain(job)


@virtual_time
async def test_machines_that_a_schedule_fixes_outlast_an_hour_without_the_coordinator():
    async with World(pool(warm=1, schedules=between(2, 600, min=2, max=2))) as world:
        await minute(3)
        await world.crash()
        await asyncio.sleep(3600)
        assert (len(world.provider.made), len(world.provider.instances)) == (2, 2)
