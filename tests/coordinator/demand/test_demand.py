"""Lost, late, repeated and odd webhooks, and jobs that GitHub holds back."""

import asyncio
from itertools import permutations

import pytest

from hostler.core.model.errors import Refused
from hostler.core.model.jobs import JobStatus
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


@virtual_time
async def test_repeated_webhooks_start_one_machine():
    async with World() as world:
        world.delays = lambda action, job: [0.2, 0.2, 3, 40]
        await world.finish(world.queue())
        await world.all_gone()
        assert len(world.provider.made) == 1


@virtual_time
async def test_a_duplicate_long_after_the_job_starts_nothing():
    async with World() as world:
        job = world.queue()
        await world.finish(job)
        await asyncio.sleep(5)
        await world.crash()
        await world.start()
        await world.deliver(job, "queued")
        await asyncio.sleep(60)
        assert len(world.provider.made) == 1


@pytest.mark.parametrize("order", list(permutations(["queued", "in_progress", "completed"])))
@virtual_time
async def test_webhooks_in_any_order_leave_the_job_completed(order):
    async with World(pool(min=1, max=1)) as world:
        world.delays = lambda action, job: [30 + order.index(action)]
        await world.until(lambda: world.listening)
        job = world.queue(0.1)
        await asyncio.sleep(40)
        seen = await world.views.job(job.id)
        assert (seen.status, seen.machine_id) == (JobStatus.COMPLETED, world.ended[0].id)


@virtual_time
async def test_polling_finds_a_job_that_no_webhook_announced():
    async with World(poll_s=60) as world:
        world.delays = lambda action, job: []
        await asyncio.sleep(5)
        job = world.queue()
        await world.until(lambda: world.provider.made, within=60)
        await world.finish(job)
        await world.all_gone()
        assert len(world.provider.made) == 1


@virtual_time
async def test_a_job_queued_while_the_coordinator_was_down_is_found_at_start_up():
    async with World(poll_s=3600) as world:
        await world.crash()
        world.queue()
        await asyncio.sleep(240)
        await world.start()
        await world.until(lambda: world.provider.made, within=2)


@virtual_time
async def test_an_enterprise_is_polled_through_the_repositories_that_its_pools_name():
    enterprise = pool(scopes=("enterprises/corp",), repositories=("corp-web/site", "corp-*/*"))
    async with World(enterprise) as world:
        world.github.add_repository("corp-web/site", enterprise="corp")
        world.delays = lambda action, job: []
        await world.finish(world.queue(repository="corp-web/site"), within=200)


@virtual_time
async def test_a_cancelled_job_whose_event_was_lost_is_closed():
    async with World(boot_s=200) as world:
        job = world.queue()
        await asyncio.sleep(5)
        world.delays = lambda action, job: []
        world.github.cancel_job(job)
        await world.all_gone()
        assert "cancelled" in await world.explain(job)
        assert world.wire.calls["register"] == 0


@virtual_time
async def test_a_deleted_job_is_closed_once_an_idle_runner_has_passed_it_over():
    async with World() as world:
        job = world.queue(held=True)
        await asyncio.sleep(5)
        del world.github.jobs[job.id], world.github.runs[job.run_id]
        await world.all_gone(within=1500)
        assert sum(machine.ended_at - machine.created_at for machine in world.ended) < 360


@virtual_time
async def test_a_job_that_we_may_not_read_still_runs():
    async with World(boot_s=200) as world:
        job = world.queue()
        del world.github.jobs[job.id], world.github.runs[job.run_id]
        await world.finish(job)


@virtual_time
async def test_a_gated_job_holds_no_machine_and_runs_on_approval():
    async with World() as world:
        job = world.queue(environment="production")
        await asyncio.sleep(900)
        assert not world.provider.instances
        assert "approval" in await world.explain(job)
        made = len(world.provider.made)
        world.github.approve_job(job)
        await world.finish(job, within=90)
        assert len(world.provider.made) == made + 1


@virtual_time
async def test_when_events_disagree_the_api_decides():
    async with World(poll_s=3600) as world:
        await asyncio.sleep(1)
        job = world.queue()
        await asyncio.sleep(1)
        await world.deliver(job, "waiting")
        await world.finish(job, within=120)
        assert (world.wire.calls["read"], len(world.provider.made)) == (1, 1)


@virtual_time
async def test_a_held_job_is_offered_a_runner_every_five_minutes_at_first():
    async with World(pool(idle_timeout_s=30)) as world:
        job = world.queue(held=True)
        await world.until(lambda: world.listening)
        await world.until(lambda: not world.listening, within=70)
        said = await world.explain(job)
        assert "was idle beside it for 1m" in said
        assert "next timed offer is in 4m" in said
        for stall_s in (60, 60, 180, 60, 60):  # One runner waits longer, for a slow GitHub.
            await world.until(lambda: world.listening, within=300)
            await world.until(lambda: not world.listening, within=stall_s + 10)
        world.github.release_job(job)
        await world.finish(job, within=400)


@pytest.mark.system
@virtual_time
async def test_max_parallel_keeps_a_small_supply_while_the_run_advances():
    async with World(pool(max=30, idle_timeout_s=600)) as world:
        jobs = [world.queue(900, run_id=7, held=number >= 2) for number in range(30)]
        held = iter(jobs[2:])

        def release_next(action, _):
            if action == "completed" and (job := next(held, None)):
                world.github.release_job(job)

        world.github.on_job.append(release_next)
        began = clock()
        await asyncio.sleep(800)
        world.provider.peak = 0
        await world.finish(*jobs, within=5 * 3600)
        assert world.provider.peak <= 2 + 4
        assert clock() - began < 15 * (900 + 60)


@pytest.mark.system
@virtual_time
async def test_a_record_that_nothing_can_confirm_expires():
    async with World(poll_s=3600, sweep_s=3600, reconcile_s=3600) as world:
        world.github.add_repository("elsewhere/app")
        world.delays = lambda action, job: [0.2] if action == "queued" else []
        job = world.queue(repository="elsewhere/app")
        world.wire.outage = Refused("403")
        await asyncio.sleep(27 * 3600)
        assert "expired" in await world.explain(job)
        assert world.wire.calls["read"] < 150  # once a minute would be 1,500


@pytest.mark.system
@virtual_time
async def test_a_job_that_polls_still_see_never_expires():
    async with World(poll_s=3600, sweep_s=3600, reconcile_s=3600) as world:
        job = world.queue(labels=["gpu"])
        await asyncio.sleep(23 * 3600)
        job.queued_at = clock()  # as when its concurrency group lets it go
        await asyncio.sleep(4 * 3600)
        assert (await world.views.job(job.id)).status is JobStatus.QUEUED


@virtual_time
async def test_a_held_job_outlasts_a_few_minutes_of_not_found():
    async with World() as world:
        job = world.queue(held=True)
        await asyncio.sleep(5)
        hidden = world.github.jobs.pop(job.id), world.github.runs.pop(job.run_id)
        await asyncio.sleep(600)
        world.github.jobs[job.id], world.github.runs[job.run_id] = hidden
        await world.until(lambda: not world.listening)
        world.github.release_job(job)
        await world.finish(job, within=400)


@virtual_time
async def test_a_job_that_one_runner_group_shuts_out_tries_the_next_pool():
    pools = pool("closed", runner_group="closed"), pool("open", ("linux", "open"))
    async with World(*pools) as world:
        world.github.add_runner_group("acme", "closed", repositories=[])
        await world.finish(world.queue(), within=600)
