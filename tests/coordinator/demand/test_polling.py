"""Who is polled when, and what it costs."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from hostler.core.model.errors import Refused
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from tests.fakes import organisation
from tests.fakes.github import FakeJobs
from tests.fakes.organisation import Organisation
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time

URL = "http://127.0.0.1:8080/webhook"


def deaf(size, **timing):
    """A world that gets no webhook, with more repositories."""
    world = World(**timing)
    world.delays = lambda action, job: []
    for number in range(size):
        world.github.add_repository(f"acme/r{number}")
    return world


@asynccontextmanager
async def crowded(jobs=FakeJobs):
    """Nothing can be spared, so the last dormant repository waits for half an hour."""
    world = deaf(200)
    world.wire.spare = False
    world.connect_jobs = lambda: jobs(world.wire)
    github = replace(world.config.github, webhook_secret=Secret("secret"))
    world.config = replace(world.config, github=github)
    async with world:
        await asyncio.sleep(1)
        yield world


async def found(world, job, within):
    await world.until(lambda: str(job.id) in world.context.records.jobs.live, within)


@pytest.mark.system
@virtual_time
async def test_a_cold_start_among_2000_repositories_keeps_to_half_of_each_limit():
    world = World(poll_s=60)
    acme = Organisation(world, 2000, opaque=True)
    world.github.repositories["acme/r1999"].pushed_at = clock()
    first = world.queue(repository="acme/r1999")
    async with world:
        await found(world, first, 15)
        await asyncio.sleep(300)
        await found(world, world.queue(repository="acme/r1999"), 65)
        # Dormant repositories get half of the burst of 500, and the rest comes at an even pace.
        paced = 2000 * (clock() - first.created_at) / 3600
        assert 240 + paced < len(acme.charged) <= 500 + paced
    assert 0.3 < acme.minute_share <= 0.5
    assert acme.refused == 0


@virtual_time
async def test_unchanged_repositories_are_held_back_only_by_the_minutes_share():
    world = World(poll_s=5)
    acme = Organisation(world, 60)
    async with world:
        await asyncio.sleep(150)
        assert 25 < world.coordinator.unseen_s()["dormant"] < 37
    assert len(acme.charged) < 195 < 800 < len(acme.sent)
    assert acme.minute_share <= 0.5


@virtual_time
async def test_a_small_installation_is_polled_whole_at_start_up_and_every_period():
    world = World(poll_s=5)
    acme = Organisation(world, 7)
    job = world.queue(repository="acme/r6")
    async with world:
        await found(world, job, 3)
        for name in acme.names[:3]:
            await asyncio.sleep(17)
            await found(world, world.queue(repository=name), 6.5)


@virtual_time
async def test_a_push_wakes_a_dormant_repository_and_the_others_still_get_their_turns():
    async with crowded() as world:
        pushed = world.queue(repository="acme/r199")
        scheduled = world.queue(repository="acme/r20", labels=["other"])
        pushed.repository.pushed_at = clock()
        await found(world, pushed, 62)
        assert await world.views.job(scheduled.id) is None
        await found(world, scheduled, 200)


@virtual_time
async def test_a_repository_is_active_for_an_hour_after_a_job_and_across_a_restart():
    async with crowded() as world:
        await world.deliver(first := world.queue(repository="acme/r199"))
        await world.finish(first)
        await world.all_gone()
        await world.crash()
        second = world.queue(repository="acme/r199")
        await world.start()
        await found(world, second, 2)
        await asyncio.sleep(3500)
        assert world.coordinator.unseen_s()["active"] > 0
        await asyncio.sleep(400)
        assert world.coordinator.unseen_s()["active"] == 0


@virtual_time
async def test_a_repository_that_hangs_or_fails_holds_up_no_other():
    class Troubled(FakeJobs):
        async def of_open_runs(self, repository):
            if repository.name == "acme/r0":
                await asyncio.sleep(3600)
            if repository.name == "acme/r1":
                raise Refused("r1 is shut")
            return await super().of_open_runs(repository)

    world = deaf(10, poll_s=5)
    world.connect_jobs = lambda: Troubled(world.wire)
    async with world:
        await asyncio.sleep(30)
        await found(world, world.queue(repository="acme/r9"), 6)
        assert world.views.problems() == ["r1 is shut"]


@pytest.mark.parametrize("owner", [None, Scope("acme")])
@virtual_time
async def test_a_failed_delivery_wakes_its_repository_at_intervals_and_at_start_up(owner):
    async with crowded() as world:
        job = world.queue(repository="acme/r199")
        world.wire.undelivered[owner, URL] = [job.repository]
        await found(world, job, 122)
        await world.crash()
        job = world.queue(repository="acme/r198")
        world.wire.undelivered[owner, URL] = [job.repository]
        await world.start()
        await found(world, job, 2)


@virtual_time
async def test_a_delivery_log_that_we_may_not_read_is_noted_once_and_is_no_problem():
    class Shut(FakeJobs):
        async def undelivered(self, scope, url):
            if scope:
                raise Refused("403")
            return []

    async with crowded(Shut) as world:
        await asyncio.sleep(400)
        assert [line["log_level"] for line in world.logs if "log" in line["event"]] == ["info"]
        assert world.views.problems() == []


@virtual_time
async def test_old_jobs_of_a_repository_that_is_not_listed_are_closed_five_a_minute():
    async with deaf(0) as world:
        world.github.add_repository("elsewhere/app")
        for job in [world.queue(repository="elsewhere/app") for _ in range(12)]:
            await world.deliver(job)
            world.github.cancel_job(job)
        await world.until(lambda: world.wire.calls["read"], 1000)
        await asyncio.sleep(30)
        assert len(world.views.live_jobs()) == 7
        await world.all_gone(130)


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.system
@virtual_time
async def test_a_new_token_delays_no_active_repository_and_keeps_to_the_share(opaque, monkeypatch):
    monkeypatch.setattr(organisation, "APP_TOKEN_USED_S", 600)
    world, began = World(pool(max=60), poll_s=60), clock()
    acme = Organisation(world, 600, rotating=True, opaque=opaque)
    for name in acme.names[:50]:
        world.github.repositories[name].pushed_at = clock()
        world.queue(1, repository=name)
    async with world:
        await asyncio.sleep(590)
        before, longest_s = len(acme.charged), 0
        while clock() < began + 800:
            await asyncio.sleep(2)
            longest_s = max(longest_s, world.coordinator.unseen_s()["active"])
    assert 55 < longest_s < 70
    assert len(acme.charged) <= 500 + 2000 * 800 / 3600
    assert (len(acme.charged) - before > 150) == opaque
    assert acme.refused == 0
