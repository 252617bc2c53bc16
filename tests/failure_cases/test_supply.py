"""Situations in which an autoscaler starts too few machines, too many, or the wrong ones."""

import asyncio

from msgspec.structs import replace

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import Status
from tests.fakes.fleet import Fleet
from tests.fakes.github import FakeRunners
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


def fail(monkeypatch, port, method, error):
    async def failing(*_, **__):
        raise error.with_traceback(None)

    monkeypatch.setattr(port, method, failing)


@virtual_time
async def test_a_runner_that_dies_is_made_up_for_though_its_job_went_to_another():
    async with World() as world:
        world.provider.fault = lambda number: "slow" if number == 0 else ""
        first, second = world.queue(600), world.queue(600, held=True)
        await world.until(lambda: first.started_at)
        assert world.guest_of(first) is world.provider.guests["i-1"]
        world.github.release_job(second)
        world.provider.vanish("i-0")
        await world.until(lambda: second.started_at, within=30)
        await world.finish(first, second)
        assert len(world.provider.made) == 3


@virtual_time
async def test_twenty_jobs_pass_through_a_pool_of_eight_with_no_further_event():
    async with World(pool(max=8), poll_s=3600) as world:
        jobs = [world.queue() for _ in range(20)]
        await asyncio.sleep(5)
        assert len(world.provider.instances) == 8
        assert sum(["max" in await world.explain(job) for job in jobs]) == 12
        await world.finish(*jobs, within=300)
        assert (world.provider.peak, len(world.provider.made)) == (8, 20)


async def restrict(world):
    world.github.add_repository("acme/site")
    group = world.github.add_runner_group("acme", "restricted", ["acme/api"])
    await asyncio.sleep(1)
    return group


@virtual_time
async def test_nothing_is_launched_for_a_repository_that_the_runner_group_leaves_out():
    async with World(pool(runner_group="restricted")) as world:
        group = await restrict(world)
        job = world.queue(repository="acme/site")
        await asyncio.sleep(1800)
        assert not world.provider.made
        assert '"restricted" of pool linux does not admit acme/site' in await world.explain(job)
        await world.finish(world.queue(), within=90)
        group.repositories.add("acme/site")
        await world.finish(job, within=150)


@virtual_time
async def test_a_group_that_cannot_be_read_costs_no_machine_and_is_named(monkeypatch):
    fail(monkeypatch, FakeRunners, "audience", Refused("GitHub said 403"))
    async with World(pool(runner_group="restricted")) as world:
        await restrict(world)
        job = world.queue(repository="acme/site")
        await asyncio.sleep(1800)
        assert "GitHub said 403" in await world.explain(job)
        assert not world.provider.made


@virtual_time
async def test_an_old_reading_of_a_group_that_github_enforces_strands_no_job(monkeypatch):
    async with World(pool(runner_group="restricted", allow_public=True)) as world:
        group = await restrict(world)
        fail(monkeypatch, FakeRunners, "audience", Unavailable("GitHub said 502"))
        group.repositories.add("acme/site")
        await world.finish(world.queue(repository="acme/site"), within=150)


@virtual_time
async def test_a_job_queued_during_four_minutes_down_starts_within_a_boot_of_the_return():
    async with World() as world:
        await world.crash()
        await asyncio.sleep(60)
        job = world.queue()
        await asyncio.sleep(180)
        await world.start()
        await world.until(lambda: job.started_at, within=25)


@virtual_time
async def test_a_waiting_event_that_comes_last_is_overruled_and_reopens_nothing():
    async with World(poll_s=3600) as world:
        await asyncio.sleep(1)
        world.delays = lambda action, job: [0.2] if job.started_at else []
        job = world.queue()
        for status in ("queued", "queued", "waiting"):
            await world.deliver(job, status)
        await world.finish(job, within=90)
        await world.all_gone()
        await world.deliver(job, "queued")
        await world.all_gone(within=5)
        assert (await world.views.job(job.id)).status is JobStatus.COMPLETED
        assert len(world.provider.made) == 1


@virtual_time
async def test_four_hours_of_waiting_for_approval_hold_no_machine():
    async with World(poll_s=600, sweep_s=600, reconcile_s=600) as world:
        job = world.queue(environment="production")
        await asyncio.sleep(400)
        assert not world.provider.instances
        made = len(world.provider.made)
        await asyncio.sleep(4 * 3600 - 400)
        world.github.approve_job(job)
        await world.finish(job, within=90)
        assert len(world.provider.made) == made + 1


@virtual_time
async def test_a_job_held_for_45_minutes_costs_little_and_runs_with_no_new_event():
    async with World(pool(idle_timeout_s=60)) as world:
        job = world.queue(held=True)
        await asyncio.sleep(45 * 60)
        assert sum(m.ended_at - m.created_at for m in world.ended) < 15 * 60
        world.github.release_job(job)
        await world.until(lambda: job.started_at, within=300)


@virtual_time
async def test_a_job_of_14_minutes_is_safe_from_an_api_that_calls_its_runner_idle(monkeypatch):
    listing = FakeRunners.list

    async def all_idle(self, scope):
        return [replace(each, busy=False, online=False) for each in await listing(self, scope)]

    monkeypatch.setattr(FakeRunners, "list", all_idle)
    async with World(pool(max_age_s=600, idle_timeout_s=60)) as world:
        job = world.queue(1500)
        await asyncio.sleep(14 * 60)
        world.guest_of(job).mute = True  # so only the open record speaks for it
        await asyncio.sleep(600)
        assert not world.wire.calls["remove"]
        await world.finish(job)


@virtual_time
async def test_forty_busy_runners_outlast_25_minutes_of_403_and_502():
    async with World(pool(max=40), sweep_s=120) as world:
        jobs = [world.queue(1600) for _ in range(40)]
        await world.until(lambda: all(job.started_at for job in jobs))
        for outage in (Refused("GitHub said 403"), Unavailable("GitHub said 502")):
            world.wire.outage = outage
            await asyncio.sleep(750)
            assert (world.ended, str(outage) in world.views.problems()) == ([], True)
        world.wire.outage = None
        await world.finish(*jobs)
        await world.all_gone()
        await world.until(lambda: not world.views.problems())


@virtual_time
async def test_runners_that_a_listing_misses_are_not_taken_for_orphans(monkeypatch):
    async def misses_all(self, scope):
        return []

    async with World(pool(min=2, max=2)) as world:
        job = world.queue(600)
        await world.until(lambda: job.started_at and world.listening)
        monkeypatch.setattr(FakeRunners, "list", misses_all)
        await asyncio.sleep(61)
        monkeypatch.undo()
        await asyncio.sleep(400)
        assert (world.ended, world.wire.calls["remove"]) == ([], 0)


@virtual_time
async def test_a_cancelled_runs_twelve_machines_serve_other_work_and_then_go():
    async with World() as world:
        cancelled = [world.queue(run_id=7) for _ in range(12)]
        await asyncio.sleep(5)
        for job in cancelled:
            world.github.cancel_job(job)
        await asyncio.sleep(5)
        job = world.queue(900)
        await asyncio.sleep(330)
        assert [m.status for m in world.ended] == [Status.RETIRED] * 11
        assert world.github.runners == [job.runner]
        await world.finish(job)
        assert len(world.provider.made) == 12


@virtual_time
async def test_a_fixed_pool_refills_after_a_restart_that_lost_three_machines_being_made(tmp_path):
    async with Fleet(tmp_path, pool(min=1, max=1), slots={"a": 4}) as world:
        await world.until(lambda: world.listening)
        await world.crash()
        await world.start(pool(min=4, max=4))
        await world.connect("a")
        driver = world.hosts["a"].driver
        await world.until(lambda: len(driver.guests) == 4)
        await world.crash()
        for instance_id in list(driver.guests)[1:]:
            driver.stop(instance_id)
        await world.start()
        await world.connect("a")
        await world.until(lambda: len(world.listening) == 4, within=90)
        assert [m.status for m in world.ended] == [Status.FAILED] * 3


@virtual_time
async def test_a_machine_whose_runner_and_watchdog_died_mid_job_is_ended_from_outside():
    async with World() as world:
        job = world.queue(3000)
        await world.until(lambda: job.started_at)
        world.guest_of(job).power_off()
        await world.all_gone(within=world.github.lost_timeout_s + 30)
        assert ["heartbeat stopped" in str(m.reason) for m in world.ended] == [True]


@virtual_time
async def test_a_matrix_of_200_that_is_throttled_after_40_gets_200_machines():
    async with World(pool(max=200)) as world:
        launch, attempts = world.provider.launch, []
        world.provider.batch, lifts_at = 20, clock() + 60

        async def throttled(request):
            attempts.append(clock())
            if clock() < lifts_at and len(attempts) > 2:
                raise Unavailable("RequestLimitExceeded")
            return await launch(request)

        world.provider.launch = throttled
        jobs = [world.queue(60) for _ in range(200)]
        await asyncio.sleep(55)
        assert len(world.provider.made) == 40
        assert len(attempts) < 80, "it backs off"
        assert len({round(at, 2) for at in attempts[-8:]}) > 4, "with jitter"
        await world.finish(*jobs, within=300)
        await world.all_gone()
        assert len(world.provider.made) == 200


@virtual_time
async def test_a_gpu_runner_that_takes_a_plain_job_is_replaced():
    async with World(pool(), pool("gpu", ("linux", "gpu"), warm=1)) as world:
        await world.until(lambda: world.listening)
        job = world.queue(600, labels=["Linux"])
        await world.until(lambda: job.started_at)
        await asyncio.sleep(25)
        assert ["linux", "gpu"] in [runner.labels for runner in world.listening]


@virtual_time
async def test_labels_match_in_any_case_and_order():
    async with World(pool(labels=("self-hosted", "linux", "arm64"))) as world:
        await world.finish(world.queue(labels=["ARM64", "Linux", "self-hosted"]))
        assert len(world.provider.made) == 1


@virtual_time
async def test_an_offline_runner_never_shares_its_name_with_the_next():
    async with World(pool(min=1, max=1)) as world:
        old = world.github.register("acme", "host-10-0-3-17", ["linux"])
        (first,) = await world.until(lambda: world.listening)
        names = {old.name, first.name}
        for _ in range(2):
            (instance_id,) = world.provider.instances
            world.provider.vanish(instance_id)
            (runner,) = await world.until(lambda: world.listening, within=60)
            names.add(runner.name)
        assert (len(names), old in world.github.runners) == (4, True)


@virtual_time
async def test_a_server_without_jit_is_refused_clearly_and_costs_few_machines(monkeypatch):
    fail(monkeypatch, FakeRunners, "register", Refused('Set `registration = "token"`.'))
    async with World() as world:
        job = world.queue()
        await asyncio.sleep(1800)
        assert 'registration = "token"' in await world.explain(job)
        assert world.provider.peak == 1
        assert len(world.provider.made) <= 14
