"""Fixed pools, on-demand pools, and both side by side. All sleeps are on virtual time."""

import asyncio

import pytest

from hostler.core.model.machines import Status
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


@virtual_time
async def test_a_queued_job_gets_one_machine_and_one_call():
    async with World(poll_s=3600, sweep_s=3600) as world:
        await asyncio.sleep(1)
        world.wire.calls.clear()
        job = world.queue()
        await world.finish(job)
        await world.all_gone(within=5)
        del world.wire.calls["read audience"]  # It is conditional, so it costs no quota.
        assert world.wire.calls == {"register": 1}
        (machine,) = world.ended
        assert (machine.status, machine.job_id) == (Status.COMPLETED, job.id)


@virtual_time
async def test_registration_tokens_serve_jobs_too():
    async with World(pool(registration="token", warm=1, idle_timeout_s=0)) as world:
        await world.finish(world.queue(), world.queue())
        await world.crash()
        await world.start(pool(registration="token", idle_timeout_s=0))
        await world.all_gone(within=30)


@virtual_time
async def test_a_fixed_pool_refills_at_once_with_no_webhook():
    async with World(pool(min=2, max=2), reconcile_s=3600, poll_s=3600) as world:
        world.delays = lambda action, job: []
        await world.until(lambda: len(world.listening) == 2)
        job = world.queue()
        await world.finish(job)
        await world.until(lambda: len(world.listening) == 2)
        assert len(world.provider.made) == 3
        assert world.provider.made[-1] - job.completed_at < 1
        assert world.provider.peak == 2


@pytest.mark.system
@virtual_time
async def test_a_burst_takes_one_machine_for_each_job():
    async with World(pool(max=200)) as world:
        world.delays = lambda action, job: [world.random.uniform(0, 3)]
        await world.finish(*(world.queue(world.random.uniform(0.1, 30)) for _ in range(100)))
        await world.all_gone()
        assert len(world.provider.made) == 100


@virtual_time
async def test_jobs_beyond_max_wait_say_why_and_all_run():
    async with World(pool(max=8)) as world:
        jobs = [world.queue() for _ in range(20)]
        await asyncio.sleep(5)
        assert "its machine in pool linux is booting" in await world.explain(jobs[0])
        assert "at its max of 8" in await world.explain(jobs[-1])
        await world.finish(*jobs)
        assert (world.provider.peak, len(world.provider.made)) == (8, 20)


@virtual_time
async def test_warm_machines_are_spare_beyond_demand():
    async with World(pool(warm=2)) as world:
        await world.until(lambda: len(world.listening) == 2)
        job = world.queue(600)
        await asyncio.sleep(60)
        assert job.started_at - job.queued_at < 1
        assert (len(world.listening), len(world.provider.made)) == (2, 3)


@virtual_time
async def test_a_job_counts_once_while_only_the_guest_has_said_busy():
    async with World() as world:
        world.delays = lambda action, job: [0.2 if action == "queued" else 120]
        await world.finish(world.queue(300), world.queue(0.5))
        await world.all_gone()
        assert len(world.provider.made) == 2


@virtual_time
async def test_a_job_counts_once_when_its_webhook_trails_the_guest():
    async with World(pool(warm=1)) as world:
        await world.until(lambda: world.listening)
        world.delays = lambda action, job: [2 if action == "queued" else 4]
        await world.finish(world.queue())
        assert len(world.provider.made) == 2


@virtual_time
async def test_a_runner_that_takes_an_unknown_job_is_made_up_for():
    async with World(poll_s=3600) as world:
        await asyncio.sleep(1)
        ours = world.queue(held=True)
        await asyncio.sleep(5)
        world.delays = lambda action, job: []
        thief = world.queue(3000)
        await world.until(lambda: thief.started_at)
        world.github.release_job(ours)
        await world.until(lambda: ours.started_at, within=40)


@virtual_time
async def test_the_mapping_is_guessed_at_launch_and_corrected_by_github():
    async with World() as world:
        jobs = [world.queue(600) for _ in range(6)]
        await asyncio.sleep(2)
        guessed = {m.job_id: m.id for m in world.views.live_machines()}
        assert guessed == {job.id: job.machine_id for job in world.views.live_jobs()}
        await asyncio.sleep(60)
        machines = world.views.live_machines()
        assert {m.runner_name: m.job_id for m in machines} == {j.runner_name: j.id for j in jobs}
        corrected = {job.id: job.machine_id for job in world.views.live_jobs()}
        assert corrected == {m.job_id: m.id for m in machines} != guessed


@virtual_time
async def test_a_full_pool_spills_to_the_next():
    pools = pool("big", ("linux", "big"), max=5), pool("small", max=2)
    async with World(*pools) as world:
        await world.finish(*(world.queue() for _ in range(4)))
        await world.all_gone()
        assert sorted(m.pool for m in world.ended) == ["big", "big", "small", "small"]


@virtual_time
async def test_an_unmatched_job_is_warned_of_once_and_explained():
    async with World() as world:
        job = world.queue(labels=["linux", "gpu"])
        await asyncio.sleep(200)
        assert "lacks the label gpu" in await world.explain(job)
        assert not world.provider.made
    assert [line["job"] for line in world.logs if line["log_level"] == "warning"] == [job.id]


@virtual_time
async def test_a_pool_added_later_serves_jobs_that_were_unmatched():
    async with World() as world:
        job = world.queue(labels=["gpu"])
        await asyncio.sleep(5)
        await world.crash()
        await world.start(pool("gpu", ("gpu",)))
        await world.finish(job, within=120)


@virtual_time
async def test_runners_are_registered_in_the_scope_of_their_jobs():
    async with World(pool(scopes=("acme", "other/site"), min=1, max=1)) as world:
        world.github.add_repository("other/site")
        await world.until(lambda: world.listening)
        assert world.listening[0].scope == "acme"
        await world.finish(world.queue(repository="other/site"), within=120)
        assert world.provider.peak == 1


@virtual_time
async def test_a_surplus_machine_gives_its_slot_to_another_pool():
    async with World(pool(idle_timeout_s=3600), pool("mac", ("mac",)), slots=1) as world:
        cancelled = world.queue()
        await asyncio.sleep(5)
        job = world.queue(labels=["mac"])
        await asyncio.sleep(5)
        assert "every host is full" in await world.explain(job)
        world.github.cancel_job(cancelled)
        await world.finish(job, within=120)


@virtual_time
async def test_scarce_slots_go_to_the_oldest_job_of_any_pool():
    async with World(pool(), pool("mac", ("mac",)), slots=1) as world:
        first = world.queue()
        await world.until(lambda: first.started_at)
        second = world.queue(labels=["mac"])
        await asyncio.sleep(1)
        third = world.queue()
        await world.finish(first, second, third)
        assert second.started_at < third.started_at


@virtual_time
async def test_a_pool_that_leaves_the_file_finishes_its_jobs_and_goes():
    async with World(pool(warm=1)) as world:
        job = world.queue(900)
        await world.until(lambda: job.started_at and world.listening)
        await world.crash()
        await world.start(pool("other", ("other",), job_timeout_s=10))
        await world.until(lambda: len(world.provider.instances) == 1, within=20)
        await world.finish(job)
        await world.all_gone()


@pytest.mark.system
@virtual_time
async def test_plain_heartbeats_write_nothing():
    async with World(pool(min=3, max=3)) as world:
        await world.until(lambda: len(world.listening) == 3)
        await asyncio.sleep(5)
        writes, began = world.disk.writes, clock()
        await world.until(lambda: clock() - began > 3 * 3600, within=4 * 3600)
        assert (world.disk.writes, len(world.provider.made)) == (writes, 3)


@virtual_time
async def test_a_warm_spare_gives_its_slot_to_another_pools_job():
    async with World(pool(warm=1), pool("mac", ("mac",)), slots=1) as world:
        await world.until(lambda: world.listening)
        await world.finish(world.queue(labels=["mac"]), within=150)
        await world.until(lambda: world.listening, within=60)


@virtual_time
async def test_a_job_for_githubs_own_runners_is_no_cause_for_a_warning():
    async with World() as world:
        job = world.queue(labels=["ubuntu-latest"])
        await asyncio.sleep(5)
        assert "probably for GitHub's own runners" in await world.explain(job)
    assert not [line for line in world.logs if line["log_level"] == "warning"]
