"""A guest that floods harms only itself."""

import asyncio

import pytest

from hostler.coordinator.machines.liveness import CHANGE_EVERY_S, CHANGES_AT_ONCE
from hostler.core.model.machines import Machine
from tests.fakes.world import World
from tests.support.virtual import virtual_time

FLOODS = {
    "detail": (lambda n: {"detail": str(n)}, 0),
    "log": (lambda n: {"log": str(n)}, CHANGES_AT_ONCE + 60 / CHANGE_EVERY_S + 2),
    "busy": (lambda n: {"busy": n % 3 > 0}, CHANGES_AT_ONCE + 60 / CHANGE_EVERY_S + 2),
}


@pytest.mark.parametrize("field", FLOODS)
@virtual_time
async def test_fifty_changes_a_second_cause_few_writes_and_hold_up_no_other_job(field):
    change, most_writes = FLOODS[field]
    async with World() as world:
        hostile = world.queue(600)
        await world.until(lambda: hostile.started_at)
        await asyncio.sleep(1)
        key = Machine, world.views.live_machines()[0].id
        before, honest = world.disk.records[key].version, world.queue(30)
        for n in range(3000):
            world.guest_of(hostile).say(**change(n))
            await asyncio.sleep(0.02)
        assert world.disk.records[key].version - before <= most_writes
        assert honest.conclusion == "success"

        world.guest_of(hostile).say(log="the last word")
        await world.until(lambda: world.disk.records[key].log == "the last word", within=6)
        await world.finish(hostile)
