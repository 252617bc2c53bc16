"""One source says one thing for good, and the others disagree. All sleeps are on virtual time."""

import asyncio

import pytest

from hostler.core.model.jobs import JobStatus
from hostler.demo.github.model import Run, Runner
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time

HOUR_S = 3600
SLOW = {"poll_s": 1800, "sweep_s": 1800, "reconcile_s": 1800}
KINDS = {
    "on demand": {},
    "fixed": {"min": 2, "max": 2},
    "warm": {"warm": 2, "max": 2},
    "reuse": {"reuse": True, "claim_timeout_s": HOUR_S},
    "scale set": {"scale_set": True},
    "fixed scale set": {"scale_set": True, "min": 2, "max": 2},
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def queue(world, seconds=10, run_id=7, **options):
    labels = [str(run_id)] if world.config.pools[0].reuse else ["linux"]
    return world.queue(seconds, labels, run_id=run_id, **options)


def machine_time_s(world):
    return sum(machine.ended_at - machine.created_at for machine in world.ended)


def say_that_runs_have_ended(monkeypatch):
    monkeypatch.setattr(Run, "status", "completed")


def give_nothing_to_the_first(count, monkeypatch):
    suits, first = Runner.suits, []

    def unless_early(runner, job):
        if runner not in first and len(first) < count:
            first.append(runner)
        return runner not in first and suits(runner, job)

    monkeypatch.setattr(Runner, "suits", unless_early)


@each_kind
@virtual_time
async def test_a_job_that_an_ended_run_left_queued_is_closed(kind, monkeypatch):
    say_that_runs_have_ended(monkeypatch)
    async with World(pool(**KINDS[kind])) as world:
        await asyncio.sleep(30)
        before, job = len(world.provider.made), queue(world, held=True)
        await asyncio.sleep(900)
        assert (await world.views.job(job.id)).conclusion == "run_ended"
        assert "its run had ended" in await world.explain(job)
        assert len(world.provider.made) - before <= 2


@virtual_time
async def test_a_run_that_is_wrongly_said_to_have_ended_strands_no_job(monkeypatch):
    say_that_runs_have_ended(monkeypatch)
    async with World(pool(max=1), boot_s=500) as world:
        await world.finish(queue(world, 1500), queue(world, 1500), within=2 * HOUR_S)
        assert not world.provider.killed


@virtual_time
async def test_a_run_must_say_twice_that_it_has_ended(monkeypatch):
    say_that_runs_have_ended(monkeypatch)
    async with World() as world:
        job = queue(world, held=True)
        await world.until(lambda: world.wire.calls["read run"])
        await asyncio.sleep(5)
        monkeypatch.undo()
        await asyncio.sleep(60)
        world.github.release_job(job)
        await world.finish(job, within=300)


@virtual_time
async def test_a_job_that_an_ended_run_left_in_progress_is_closed(monkeypatch):
    async with World(pool(reuse=True)) as world:
        job = queue(world)
        await world.until(lambda: job.started_at)
        world.delays = lambda action, job: []
        await world.finish(job)
        job.status, job.conclusion = "in_progress", None
        say_that_runs_have_ended(monkeypatch)
        await asyncio.sleep(HOUR_S / 3)
        assert not world.provider.instances
        assert (await world.views.job(job.id)).status is JobStatus.COMPLETED


@pytest.mark.system
@pytest.mark.parametrize("kind", ["on demand", "reuse", "scale set"])
@virtual_time
async def test_a_job_that_stays_queued_for_good_buys_under_an_hour(kind):
    async with World(pool(**KINDS[kind]), **SLOW) as world:
        world.github.tick = lambda: None  # so that GitHub never cancels it
        world.scale_sets.state.session_life_s = 100 * HOUR_S
        job = queue(world, held=True)
        await asyncio.sleep(26 * HOUR_S)
        made = len(world.provider.made)
        assert 30 <= made <= 37
        assert machine_time_s(world) < HOUR_S
        await asyncio.sleep(3 * HOUR_S)
        assert len(world.provider.made) == made
        assert "no more timed offers" in await world.explain(job)


@pytest.mark.parametrize("holders_run", [7, 6], ids=["max-parallel", "concurrency"])
@virtual_time
async def test_a_job_held_for_hours_starts_within_a_boot_of_its_holders_end(holders_run):
    async with World(**SLOW) as world:
        holder = queue(world, 3.3 * HOUR_S, holders_run)
        job = queue(world, held=True)
        for number in range(20):  # later runs of its repository use up none of its allowance
            await asyncio.sleep(500)
            queue(world, run_id=100 + number)
        await world.finish(holder, within=HOUR_S)
        world.github.release_job(job)
        await world.until(lambda: job.started_at, within=30)


@virtual_time
async def test_a_stream_of_hints_buys_few_offers():
    async with World(**SLOW) as world:
        job = queue(world, run_id=1000, held=True)
        for run_id in range(1, 120):
            world.github.cancel_job(world.queue(labels=["ubuntu-latest"], run_id=run_id))
            await asyncio.sleep(100)
        assert len(world.provider.made) <= 22
        assert job.status == "queued"


@virtual_time
async def test_one_start_after_a_long_fault_brings_offers_to_the_other_held_jobs():
    async with World(**SLOW) as world:
        jobs = [queue(world, 600, run_id, held=True) for run_id in (1, 2, 3)]
        await asyncio.sleep(2.5 * HOUR_S)
        for job in jobs:
            world.github.release_job(job)
        late = queue(world, 600, run_id=4)
        await world.until(lambda: any(job.started_at for job in jobs), within=HOUR_S)
        await world.until(lambda: all(job.started_at for job in (*jobs, late)), within=60)


@each_kind
@virtual_time
async def test_the_offer_after_a_pass_is_a_new_registration(kind, monkeypatch):
    spares = KINDS[kind].get("max", 0)
    give_nothing_to_the_first(spares or 1, monkeypatch)
    async with World(pool(idle_timeout_s=HOUR_S, **KINDS[kind])) as world:
        await asyncio.sleep(100)
        await world.finish(queue(world), within=100 if spares else 360)
        assert "GitHub gave its runner nothing for 1m" in str(world.ended[0].reason)


@virtual_time
async def test_one_held_job_leaves_most_of_a_fixed_pool_listening():
    async with World(pool(min=10, max=10)) as world:
        await asyncio.sleep(100)
        queue(world, held=True)
        for _ in range(100):
            await asyncio.sleep(6)
            assert len(world.listening) >= 9


@pytest.mark.parametrize("kind", ["fixed", "warm", "fixed scale set"])
@virtual_time
async def test_a_runner_that_github_lists_as_offline_holds_a_job_for_seconds(kind):
    async with World(pool(**KINDS[kind])) as world:
        await asyncio.sleep(100)
        for runner in world.listening:
            world.github.disconnect(runner)
        job = queue(world)
        await world.until(lambda: job.started_at, within=40)
        assert "as online" in str(world.ended[0].reason)


@virtual_time
async def test_a_runner_that_github_calls_busy_for_good_gives_up_its_slot(monkeypatch):
    async with World(pool(min=1, max=1)) as world:
        (stuck,) = await world.until(lambda: world.listening)
        monkeypatch.setattr(Runner, "busy", property(lambda r: r is stuck or r.job is not None))
        await world.finish(queue(world), within=300)


@virtual_time
async def test_a_guest_that_stays_busy_after_a_job_that_we_never_heard_of_is_ended():
    async with World(pool(min=1, max=1)) as world:
        world.delays, world.wire.unlisted = lambda action, job: [], True
        world.provider.fault = lambda number: "stuck" if number == 0 else ""
        await world.finish(queue(world, HOUR_S), within=2 * HOUR_S)
        await world.until(lambda: world.listening, within=2000)
        assert "after GitHub closed its job" in str(world.ended[0].reason)


def give_to_set_uncounted(world, job):
    (found,) = world.scale_sets.state.sets.values()
    world.github.give_to_set(job, found.id)
    world.github.release_job(job)


@pytest.mark.parametrize("others", [(), (pool("plain", ("linux", "x64")),)])
@virtual_time
async def test_jobs_that_their_scale_set_never_counts_are_offered_its_runners(others):
    async with World(pool(scale_set=True), *others) as world:
        await asyncio.sleep(5)
        jobs = [queue(world, 300, held=True) for _ in range(3)]
        for job in jobs:
            give_to_set_uncounted(world, job)
        await world.until(lambda: all(job.started_at for job in jobs), 600 if others else 120)


@virtual_time
async def test_a_count_that_stays_too_high_buys_little_and_holds_up_no_job():
    async with World(pool(scale_set=True), **SLOW) as world:
        world.delays = lambda action, job: []
        await asyncio.sleep(5)
        (found,) = world.scale_sets.state.sets.values()
        ghost = queue(world)
        ghost.held, began = True, clock()
        await asyncio.sleep(3 * HOUR_S)
        assert machine_time_s(world) < 0.15 * (clock() - began)
        assert "counts 1 waiting in scale set linux" in world.views.problems()[0]
        await world.finish(queue(world, run_id=8), within=40)
        await asyncio.sleep(600)
        found.assigned.clear()  # the next job takes its place, so the count does not change
        await world.finish(queue(world, run_id=9), within=40)
        await world.until(lambda: not world.views.problems(), within=60)


@pytest.mark.parametrize("kind", ["on demand", "reuse"])
@pytest.mark.parametrize(("late_s", "within_s"), [(90, 1200), (240, 4000)])
@virtual_time
async def test_a_github_that_is_slow_to_use_each_new_runner_strands_no_job(
    kind, late_s, within_s, monkeypatch
):
    suits, seen_at = Runner.suits, {}

    def once_known(runner, job):
        return seen_at.setdefault(runner.name, clock()) + late_s <= clock() and suits(runner, job)

    monkeypatch.setattr(Runner, "suits", once_known)
    async with World(pool(**KINDS[kind]), **SLOW) as world:
        job = queue(world)
        await world.until(lambda: world.github.release_job(job) or job.started_at, within_s)


@virtual_time
async def test_a_short_max_age_does_not_keep_a_job_from_being_held():
    async with World(pool(max_age_s=100)) as world:
        world.github.pick_up = lambda runner: None
        job = world.queue()
        await world.until(lambda: world.context.records.jobs.get(str(job.id)))
        await world.until(lambda: world.context.records.jobs.get(str(job.id)).passes > 3, 2000)
