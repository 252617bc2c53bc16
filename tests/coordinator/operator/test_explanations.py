"""What `explain` says is what was seen. All sleeps are on virtual time."""

import asyncio

from tests.fakes.world import World
from tests.support.virtual import virtual_time


async def story(world, job):
    detail = await world.views.job(job.id)
    return f"{detail.explanation} {detail.account}"


@virtual_time
async def test_a_lost_machines_reason_is_given_once():
    async with World() as world:
        job = world.queue(3000)
        await world.until(lambda: job.started_at)
        await asyncio.sleep(10)
        world.provider.vanish("i-0")
        await asyncio.sleep(10)
        assert (await story(world, job)).count("vanished") == 1
        await world.until(lambda: job.conclusion, within=700)
        await asyncio.sleep(10)
        assert (await story(world, job)).count("vanished") == 1


@virtual_time
async def test_a_label_that_reads_as_two_is_quoted():
    async with World() as world:
        job = world.queue(labels=["self-hosted, linux"])
        await asyncio.sleep(5)
        assert "lacks the label “self-hosted, linux”." in await world.explain(job)
