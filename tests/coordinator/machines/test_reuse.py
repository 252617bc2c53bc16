"""Claims on a `reuse` pool, with either kind of registration. All sleeps are on virtual time."""

import asyncio
from itertools import groupby

import pytest

from hostler.core.lifecycle.deadlines import GUEST_CANCELS_WITHIN_S
from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Launch, Status
from tests.fakes.github import FakeJobs
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


@pytest.fixture(params=["jit", "token"])
def reuse(request):
    return lambda name="warm", **keys: pool(name, reuse=True, registration=request.param, **keys)


def queue(world, run_id, seconds=10, *, label=None, more=False, **options):
    """With `more`, the run goes on after this job."""
    job = world.queue(seconds, [label or str(run_id)], run_id=run_id, **options)
    world.github.runs[run_id].unfinished = more
    return job


def statuses(world):
    return sorted(machine.status for machine in world.views.live_machines())


def histories(world):
    return [guest.history for guest in world.provider.guests.values()]


async def all_idle(world, count=1, within=30):
    await world.until(lambda: statuses(world) == [Status.IDLE] * count, within)


@virtual_time
async def test_a_runs_jobs_and_the_next_run_share_one_machine_that_is_cleaned_between_runs(reuse):
    async with World(reuse()) as world:
        first = queue(world, 7, more=True)
        await world.finish(first)
        second = queue(world, 7)
        await world.finish(second)
        await all_idle(world, within=5)
        assert world.github.runners == []

        third = queue(world, 8)
        await world.finish(third)
        assert histories(world) == [[first, second, "clean", third]]
        assert third.started_at - third.queued_at < 2
        assert [job.runner.labels for job in (first, second, third)] == [["7"], ["7"], ["8"]]
        await world.all_gone()


@virtual_time
async def test_each_job_of_a_claim_has_a_registration_of_its_own(reuse):
    async with World(reuse()) as world:
        jobs = []
        for left in (2, 1, 0):
            jobs.append(queue(world, 7, more=left > 0))
            await world.finish(jobs[-1])
        assert len({job.runner_name for job in jobs}) == world.wire.calls["register"] == 3
        (guest,) = world.provider.guests.values()
        assert guest.orders.runner is None  # its secret is erased


@pytest.mark.parametrize("order", [("queued", "completed"), ("completed", "queued")])
@virtual_time
async def test_the_next_job_waits_for_the_machine_that_has_just_finished(reuse, order):
    async with World(reuse()) as world:
        world.delays = lambda action, job: [0.2 + 1.2 * (action == order[1])]
        await world.finish(queue(world, 7, more=True))
        await world.finish(queue(world, 7))
        assert len(world.provider.made) == 1


@virtual_time
async def test_a_claim_grows_with_its_parallel_jobs_and_launches_only_the_shortfall(reuse):
    async with World(reuse()) as world:
        await world.finish(queue(world, 7, 60), queue(world, 7, 60))
        await all_idle(world, 2)
        jobs = [queue(world, 8, 100) for _ in range(5)]
        await world.until(lambda: all(job.started_at for job in jobs), within=30)
        launches = [r for r in world.disk.records.values() if isinstance(r, Launch)]
        assert sum(launch.count for launch in launches if launch.run_id == 8) == 3
        assert len(world.provider.made) == 5


@pytest.mark.parametrize("first_orders", [False, True])
@virtual_time
async def test_a_machine_starts_on_the_run_that_it_was_launched_for(reuse, first_orders):
    async with World(reuse(), boot_s=100) as world:
        world.provider.first_orders = first_orders
        slow = queue(world, 7, 200)
        await asyncio.sleep(1)
        world.provider.boot_s = 20
        quick = queue(world, 8, 200)
        await world.until(lambda: slow.started_at and quick.started_at)
        assert histories(world) == [[slow], [quick]]


@virtual_time
async def test_the_most_recently_used_machine_goes_first(reuse):
    async with World(reuse()) as world:
        jobs = [queue(world, 7, 30), queue(world, 8, 90), queue(world, 9, 60)]
        await world.finish(*jobs)
        await all_idle(world, 3)
        later = queue(world, 10)
        await world.finish(later)
        assert [jobs[1], "clean", later] in histories(world)


@virtual_time
async def test_a_run_id_means_the_first_open_pool_and_a_pools_name_picks_another(reuse):
    pools = reuse("closed", repositories=("acme/site",)), reuse("x64", max=1), reuse("ARM")
    async with World(pool(), *pools) as world:
        plain = [queue(world, 7), queue(world, 8)]
        named = queue(world, 9, label="Arm-9")
        await world.finish(*plain, named)
        await asyncio.sleep(1)
        served = [(await world.views.job(job.id)).pool for job in (*plain, named)]
        assert (served, named.runner.labels) == (["x64", "x64", "ARM"], ["arm-9"])


@virtual_time
async def test_a_job_that_cannot_claim_says_why(reuse):
    async with World(pool(), reuse()) as world:
        jobs = [world.queue(labels=["self-hosted", "7"], run_id=7), queue(world, 8, label="gpu-8")]
        await asyncio.sleep(5)
        for job in jobs:
            assert "warm, serves only jobs whose one label" in await world.explain(job)
        assert not world.provider.made


@virtual_time
async def test_a_claim_with_no_job_for_a_while_ends_and_can_begin_again(reuse):
    async with World(reuse(claim_timeout_s=100)) as world:
        await world.finish(queue(world, 7, more=True))
        await asyncio.sleep(95)
        assert [machine.run_id for machine in world.views.live_machines()] == [7]
        await all_idle(world, within=20)
        await world.finish(queue(world, 7), within=20)
        assert len(world.provider.made) == 1


@virtual_time
async def test_a_claim_gives_up_an_idle_machine_when_another_run_waits_at_max(reuse):
    async with World(reuse(max=2, claim_timeout_s=3600)) as world:
        long, short = queue(world, 7, 1000, more=True), queue(world, 7, 30, more=True)
        await world.finish(short)
        await asyncio.sleep(30)
        await world.finish(queue(world, 8), within=20)
        await world.finish(long)
        assert len(world.provider.made) == 2


@pytest.mark.parametrize("pause_s", [0, 0.3, 0.6, 1, 2, 3600])
@virtual_time
async def test_a_rerun_claims_again_whatever_became_of_the_first_attempts_claim(reuse, pause_s):
    async with World(reuse(), poll_s=86_400, sweep_s=3600) as world:
        failed = queue(world, 7)
        await world.finish(failed)
        await asyncio.sleep(pause_s)
        rerun = queue(world, 7, 100, more=True)
        await world.until(lambda: rerun.started_at, within=30)
        await world.deliver(failed)
        await world.finish(rerun)
        await asyncio.sleep(30)
        assert [machine.run_id for machine in world.views.live_machines()] == [7]


@pytest.mark.parametrize("fault", ["register", "slow", "mute"])
@virtual_time
async def test_another_machine_takes_the_place_of_one_that_is_not_healthy(reuse, fault):
    async with World(reuse(job_timeout_s=600)) as world:
        await world.finish(queue(world, 7))
        await all_idle(world)
        (guest,) = world.provider.guests.values()
        guest.fault = fault
        if fault == "mute":
            guest.power_off()
        await world.finish(queue(world, 8), within=120)
        assert len(guest.history) == 2
        assert not world.views.pools()[0].backing_off
        await world.all_gone(within=1500)


@pytest.mark.parametrize(
    ("fault", "reason"), [("dirty", "cleanup_script: exit 1"), ("slow", "did not clean")]
)
@virtual_time
async def test_a_machine_returns_to_its_pool_only_once_it_is_clean(reuse, fault, reason):
    async with World(reuse(job_timeout_s=300)) as world:
        job = queue(world, 7)
        await world.until(lambda: job.started_at)
        guest = world.guest_of(job)
        guest.fault = fault
        await world.finish(job)
        await world.finish(queue(world, 8), within=90)
        await world.all_gone(within=1500)
        assert guest.history == [job]
        assert sum(reason in str(machine.reason) for machine in world.ended) == 1


@pytest.mark.parametrize(("across", "machines"), [(False, 2), (True, 1)])
@virtual_time
async def test_a_machine_stays_with_one_repository_unless_its_pool_says_otherwise(
    reuse, across, machines
):
    async with World(reuse(max=1, reuse_across_repositories=across)) as world:
        world.github.add_repository("acme/site")
        await world.finish(queue(world, 7))
        await world.finish(queue(world, 8, repository="acme/site"), within=60)
        assert (len(world.provider.made), world.provider.peak) == (machines, 1)


@virtual_time
async def test_a_forks_pull_request_gets_a_new_machine_and_leaves_none(reuse):
    async with World(reuse(scopes=("acme/lib",), allow_public=True)) as world:
        world.github.add_repository("acme/lib", public=True)
        trusted = queue(world, 7, repository="acme/lib")
        await world.finish(trusted)
        await all_idle(world)
        forked = queue(world, 8, repository="acme/lib")
        world.github.runs[8].head = world.github.add_repository("someone/lib")
        await world.finish(forked)
        await world.until(lambda: world.ended, within=10)
        assert "from a fork" in str(world.ended[0].reason)
        again = queue(world, 9, repository="acme/lib")
        await world.finish(again)
        assert histories(world) == [[trusted, "clean", again]]


@pytest.mark.parametrize("announced", [True, False])
@virtual_time
async def test_a_machine_that_ran_a_job_from_outside_its_claim_is_never_reused(reuse, announced):
    async with World(reuse(), poll_s=3600) as world:
        await world.finish(queue(world, 7, more=True))
        held = queue(world, 7, more=True, held=True)  # Its runner waits, for any job to take.
        await world.until(lambda: world.listening)
        (guest,) = world.provider.guests.values()
        world.delays = lambda action, job: [0.2] if announced or job.run_id == 7 else []
        await world.finish(intruder := queue(world, 8, 0.5, label="7"))
        await world.until(lambda: world.ended, within=90)
        assert ("outside its claim" if announced else "disagree") in str(world.ended[0].reason)
        assert guest.history[-1] is intruder
        world.github.release_job(held)
        await world.finish(held)


@virtual_time
async def test_a_run_that_cannot_be_read_is_served_and_its_machine_is_not_reused(reuse):
    async with World(reuse()) as world:
        job = queue(world, 7)
        del world.github.runs[7]
        await world.finish(job)
        await world.all_gone(within=30)


@pytest.mark.parametrize("limit", [{"max_uses": 2}, {"max_age_s": 250}])
@virtual_time
async def test_max_uses_and_max_age_bound_a_machines_life(reuse, limit):
    async with World(reuse(**limit)) as world:
        for run_id in (7, 8, 9):
            await world.finish(queue(world, run_id, 150))
        assert len(world.provider.made) == 2
        assert next(iter(limit)).removesuffix("_s") in str(world.ended[0].reason)


@virtual_time
async def test_each_job_of_a_claim_has_the_whole_of_job_timeout(reuse):
    async with World(reuse(max=1, job_timeout_s=300)) as world:
        await world.finish(*(queue(world, 7, 280) for _ in range(3)))
        endless = queue(world, 7, 10_000)
        await world.until(lambda: endless.started_at)
        await asyncio.sleep(100)
        for jobs in range(5, 9):  # it forges the start of further jobs
            world.guest_of(endless).say(jobs=jobs)
            await asyncio.sleep(10)
        await world.until(lambda: world.provider.killed)
        assert clock() - endless.started_at == pytest.approx(300 + GUEST_CANCELS_WITHIN_S, abs=1)


@pytest.mark.system
@virtual_time
async def test_warm_machines_wait_booted_with_no_runner(reuse):
    async with World(reuse(warm=2, idle_timeout_s=30)) as world:
        await asyncio.sleep(600)
        assert (statuses(world), world.github.runners) == ([Status.IDLE] * 2, [])
        job = queue(world, 7, 100)
        await world.finish(job)
        assert job.started_at - job.queued_at < 2
        await all_idle(world, 2, within=60)
        assert [job, "clean"] in histories(world)


@virtual_time
async def test_with_no_coordinator_a_waiting_machine_ends_itself_and_a_busy_one_finishes(reuse):
    async with World(reuse()) as world:
        busy = queue(world, 7, 3000)
        await world.finish(queue(world, 8, 30, more=True), queue(world, 9, 30))
        await asyncio.sleep(10)
        assert statuses(world) == [Status.IDLE, Status.RUNNING, Status.RUNNING]
        await world.crash()
        await world.until(lambda: len(world.provider.instances) == 2, within=190)
        await world.until(lambda: len(world.provider.instances) == 1, within=270)
        await world.finish(busy)
        await world.until(lambda: not world.provider.instances, within=190)


@virtual_time
async def test_a_pool_that_stops_reusing_keeps_no_used_machine(reuse):
    async with World(reuse("linux")) as world:
        await world.finish(queue(world, 7))
        await all_idle(world)
        await world.crash()
        await world.start(pool("linux"))
        await world.finish(world.queue())
        assert len(world.provider.made) == 2


@pytest.mark.parametrize(("registration", "faults"), [("jit", False), ("token", True)])
@pytest.mark.system
@virtual_time
async def test_50_runs_racing_for_20_machines_all_finish_and_never_share_one(registration, faults):
    async with World(pool(reuse=True, registration=registration, max=20), boot_s=5) as world:
        random, guests = world.random, {}

        async def run(run_id):
            await asyncio.sleep(random.uniform(0, 5))
            for more in (True, False):
                count = random.randint(1, 3)
                jobs = [
                    queue(world, run_id, random.uniform(1, 40), more=more) for _ in range(count)
                ]
                await world.finish(*jobs)
                guests.update(world.provider.guests)

        runs = asyncio.gather(*(run(run_id) for run_id in range(100, 150)))
        if faults:
            world.delays = lambda *_: [random.expovariate(1) for _ in range(random.randrange(3))]
        while faults and not runs.done():
            world.wire.outage = Unavailable("502") if random.random() < 0.1 else None
            await asyncio.sleep(random.uniform(0, 20))
            await world.crash()
            await world.start()
        await runs
        world.wire.outage = None
        await world.all_gone()

        assert (world.provider.peak, world.provider.killed) == (20, [])
        assert len(world.provider.made) <= (30 if faults else 20)
        for guest in guests.values():
            for is_clean, jobs in groupby(guest.history, lambda step: step == "clean"):
                assert is_clean or len({job.run_id for job in jobs}) == 1


@virtual_time
async def test_a_fork_whose_job_has_yet_to_start_leaves_no_machine_either(reuse):
    async with World(reuse(claim_timeout_s=30)) as world:
        job = queue(world, 7, held=True)
        world.github.runs[7].head = world.github.add_repository("someone/api")
        await world.until(lambda: world.listening)
        world.github.cancel_job(job)
        await world.until(lambda: world.ended, within=200)
        assert "from a fork" in str(world.ended[0].reason)


@virtual_time
async def test_a_machine_whose_run_github_will_not_describe_is_not_reused(reuse, monkeypatch):
    async def refuse(*_):
        raise Refused("403")

    monkeypatch.setattr(FakeJobs, "read_run", refuse)
    async with World(reuse()) as world:
        await world.finish(queue(world, 7))
        await world.until(lambda: world.ended, within=300)
        assert "has not said whether" in str(world.ended[0].reason)


@virtual_time
async def test_a_warm_machine_makes_way_for_a_job_that_it_cannot_serve(reuse):
    async with World(reuse(warm=1, max=1)) as world:
        world.github.add_repository("acme/site")
        await world.finish(queue(world, 7))
        await world.finish(queue(world, 8, repository="acme/site"), within=60)


@pytest.mark.parametrize("rival", [{"repository": "acme/site"}, {"label": "linux"}])
@virtual_time
async def test_one_waiting_job_costs_the_claims_one_machine(reuse, rival):
    async with World(reuse(max=5, claim_timeout_s=3600), pool(), slots=5) as world:
        world.github.add_repository("acme/site")
        await world.finish(*(queue(world, run_id, 30, more=True) for run_id in range(1, 6)))
        await asyncio.sleep(10)
        job = queue(world, 8, 100, **rival)
        await world.until(lambda: job.started_at, within=60)
        assert len(world.ended) == 1


@virtual_time
async def test_with_no_webhooks_a_short_last_job_costs_no_machine(reuse):
    async with World(reuse(), poll_s=20) as world:
        world.delays = lambda action, job: []
        await world.finish(queue(world, 7, 30, more=True))
        await world.finish(queue(world, 7, 0.5), within=30)
        await all_idle(world, within=10)


@virtual_time
async def test_a_guest_gets_no_new_runner_while_its_last_is_still_registered():
    async with World(pool(reuse=True, registration="token", max=1)) as world:
        first = queue(world, 7, more=True)
        await world.until(lambda: first.runner)
        first.runner.ephemeral = False  # so GitHub keeps it after its job
        registered_at_each_order = []
        (guest,) = world.provider.guests.values()
        receive = guest.receive

        def note(orders):
            if orders.runner:
                registered_at_each_order.append([each.name for each in world.github.runners])
            receive(orders)

        guest.receive = note
        await world.finish(first)
        queue(world, 7)
        await world.until(lambda: registered_at_each_order)
        assert registered_at_each_order == [[]]


@virtual_time
async def test_a_machine_that_is_never_idle_is_still_replaced_at_max_age(reuse):
    async with World(reuse(max=1, max_age_s=300)) as world:
        await world.finish(*(queue(world, 7, 100) for _ in range(5)))
        assert (len(world.provider.made), world.provider.killed) == (2, [])
