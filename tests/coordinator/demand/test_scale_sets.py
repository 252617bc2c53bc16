"""Pools whose demand is a scale set's count."""

import asyncio

import pytest

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.ports import PartlyListed
from tests.fakes.provider import FakeProvider
from tests.fakes.world import INSTALLATION, World, pool
from tests.support.virtual import virtual_time


def arc(**keys):
    return pool("arc", ("arc", "linux"), scale_set=True, **keys)


async def liveness(world):
    sets = world.scale_sets.state.sets
    await world.until(lambda: any(each.session for each in sets.values()))
    return next(iter(sets.values()))


async def nothing_left(world):
    await world.until(lambda: not (world.provider.instances or world.github.runners), 900)


@pytest.mark.parametrize(("must_acquire", "lag_s"), [(False, 0), (True, 0), (False, 12)])
@virtual_time
async def test_each_job_gets_one_machine_with_no_webhook_or_poll(must_acquire, lag_s):
    async with World(arc()) as world:
        world.delays = lambda action, job: []
        world.scale_sets.state.must_acquire, world.scale_sets.lag_s = must_acquire, lag_s
        await liveness(world)
        await world.finish(*(world.queue(seconds, ["arc"]) for seconds in (1, 5, 60, 200)))
        await nothing_left(world)
        assert len(world.provider.made) == 4
        assert not world.wire.calls.keys() & {"poll", "repositories"}


@virtual_time
async def test_webhooks_launch_nothing_more_spill_nothing_and_explain_the_wait():
    async with World(pool("plain", ("linux", "x64")), arc(max=2), slots=1) as world:
        await liveness(world)
        first, second = world.queue(100), world.queue(100)
        await world.until(lambda: "in_progress" in (first.status, second.status))
        await asyncio.sleep(70)
        waiting = first if first.status == "queued" else second
        assert "scale set arc, whose jobs are waiting because" in await world.explain(waiting)
        assert [(view.queued, view.busy) for view in world.views.pools()] == [(0, 0), (1, 1)]
        await world.finish(first, second)
        await nothing_left(world)
        await asyncio.sleep(5)
        assert [machine.pool for machine in world.ended] == ["arc", "arc"]
        assert not [line for line in world.logs if line["log_level"] == "warning"]


@virtual_time
async def test_githubs_word_protects_a_machine_whose_guest_is_not_heard():
    async with World(arc(min=1, idle_timeout_s=1)) as world:
        world.delays = lambda action, job: []
        await world.until(lambda: world.listening)
        (guest,) = world.provider.guests.values()
        guest.mute = True
        job = world.queue(300, ["arc"])
        await asyncio.sleep(200)
        assert [m.runner_name for m in world.views.live_machines() if m.busy] == [job.runner_name]
        await world.finish(job)


@virtual_time
async def test_a_conflict_is_a_problem_until_the_other_controller_stops():
    async with World() as world:
        await world.crash()
        state = world.scale_sets.state
        theirs = state.create("acme", "arc")
        session = state.open(theirs, "arc-listener")
        await world.start(arc())
        job = world.queue(labels=["arc"])
        await asyncio.sleep(300)
        assert "arc-listener" in world.views.problems()[0]
        assert "arc-listener" in await world.explain(job)
        assert (theirs.labels, world.wire.calls["open"] < 15) == (["arc"], True)
        state.close(theirs, session.id)
        await world.finish(job, within=200)
        await asyncio.sleep(65)
        (ours,) = state.sets.values()
        assert (ours.labels, world.views.problems()) == (["arc", "linux"], [])


@virtual_time
async def test_a_change_of_labels_waits_for_running_jobs_and_strands_none():
    async with World(arc(min=2)) as world:
        running = world.queue(300, ["linux"])
        await world.until(lambda: running.status == "in_progress")
        await world.crash()
        await world.start(pool("arc", ("arc", "gpu"), scale_set=True, min=2))
        added = world.queue(10, ["gpu"])
        await asyncio.sleep(100)
        assert "once it has no jobs" in world.views.problems()[0]
        await world.finish(running, added, within=600)
        assert (running.conclusion, added.conclusion) == ("success", "success")
        removed = world.queue(10, ["linux"])
        await asyncio.sleep(260)  # a spare that went with the old set is the sweep's to find
        assert (removed.status, world.views.problems(), len(world.listening)) == ("queued", [], 2)


@virtual_time
async def test_the_session_ends_with_the_term():
    async with World(arc()) as world:
        found = await liveness(world)
        await asyncio.sleep(1)
        await world.crash()
        assert found.session is None


@virtual_time
async def test_a_session_that_opens_as_the_term_ends_is_closed(monkeypatch):
    async with World() as world:
        await world.crash()
        at_once = world.scale_sets.open

        async def slowly(*arguments):
            opened = await at_once(*arguments)
            await asyncio.sleep(2)
            return opened

        monkeypatch.setattr(world.scale_sets, "open", slowly)
        await world.start(arc())
        found = await liveness(world)
        await world.crash()
        assert found.session is None


@virtual_time
async def test_a_session_is_not_forgotten_while_github_refuses_to_close_it():
    async with World(arc()) as world:
        found = await liveness(world)
        await asyncio.sleep(1)
        first, world.scale_sets.outage = found.session, Refused("Forbidden")
        await asyncio.sleep(70)
        world.scale_sets.outage = None
        await world.until(lambda: found.session not in (first, None), within=65)


@virtual_time
async def test_a_session_that_only_ever_fails_is_replaced(monkeypatch):
    async with World(arc()) as world:
        found = await liveness(world)
        broken, receive = found.session, world.scale_sets.receive

        async def failing(session, capacity):
            if session.id == broken.id:
                raise Unavailable("500")
            return await receive(session, capacity)

        monkeypatch.setattr(world.scale_sets, "receive", failing)
        await asyncio.sleep(60)
        await world.finish(world.queue(1, ["arc"]), within=400)


@virtual_time
async def test_a_new_leader_ends_a_dead_ones_session_and_counts_no_job_twice():
    async with World(arc()) as world:
        world.delays = lambda action, job: []
        found = await liveness(world)
        running, short = world.queue(300, ["arc"]), world.queue(20, ["arc"])
        await world.until(lambda: running.status == short.status == "in_progress")
        await asyncio.sleep(1)
        dead, world.scale_sets.outage = found.session, Unavailable("killed")
        await world.crash()
        await world.finish(short)
        world.scale_sets.outage, later = None, world.queue(1, ["arc"])
        assert found.session is dead
        await world.start()
        await world.until(lambda: found.session not in (dead, None), within=2)
        await world.finish(later, within=90)
        await world.finish(running)
        await nothing_left(world)
        assert len(world.provider.made) == 3


@virtual_time
async def test_a_stale_count_lets_its_machines_go_and_a_lost_session_is_replaced():
    async with World(arc()) as world:
        world.delays = lambda action, job: []
        found = await liveness(world)
        job = world.queue(labels=["arc"])
        await world.until(lambda: world.provider.instances)
        world.scale_sets.outage = Unavailable("down")
        world.github.cancel_job(job)
        await nothing_left(world)
        found.session, world.scale_sets.outage = None, None
        await world.finish(world.queue(labels=["arc"]), within=300)


@pytest.mark.parametrize("after", [pool("other"), pool("arc", ("arc",))])
@virtual_time
async def test_a_pool_that_is_no_longer_a_set_is_seen_out(after):
    async with World(arc(min=2)) as world:
        found = await liveness(world)
        job = world.queue(200, ["arc"])
        await world.until(lambda: job.status == "in_progress" and world.listening)
        world.scale_sets.outage = Unavailable("killed")
        await world.crash()
        world.scale_sets.outage = None
        await world.start(after)
        await world.until(lambda: not (world.listening or found.session), within=30)
        await world.finish(job)
        await world.all_gone()
        assert list(world.scale_sets.state.sets.values()) == [found]


@virtual_time
async def test_the_sweep_removes_our_orphans_from_a_set_and_no_others():
    async with World(arc()) as world:
        found = await liveness(world)
        for name in (f"{INSTALLATION}-lost-1", "arc-runner-x"):
            world.scale_sets.state.register(found, name)
        await asyncio.sleep(400)
        assert [runner.name for runner in world.github.runners] == ["arc-runner-x"]


@pytest.mark.parametrize(("heard_its_end", "within"), [(True, 40), (False, 400)])
@virtual_time
async def test_a_dead_hosts_machine_holds_up_no_later_job(heard_its_end, within):
    async with World(arc(providers=("agents", "ec2"))) as world:
        world.delays = lambda action, job: []
        await world.crash()
        world.providers["ec2"] = FakeProvider(world.github)
        await world.start()
        lost = world.queue(3000, ["arc"])
        await world.until(lambda: lost.started_at)
        await asyncio.sleep(10)
        world.provider.reconnect = lambda: None
        world.provider.cut_off()
        world.guest_of(lost).power_off()
        if not heard_its_end:
            await world.crash()
        world.github.finish_job(lost, "failure")
        await asyncio.sleep(5)
        if heard_its_end:
            await world.crash()
        await world.start()
        await world.finish(world.queue(1, ["arc"]), within=within)


@virtual_time
async def test_a_job_that_its_set_is_never_given_goes_to_a_plain_pool():
    async with World(pool("plain", ("linux", "x64")), arc()) as world:
        found = await liveness(world)
        await asyncio.sleep(5)
        found.labels = ["arc"]  # GitHub drops the further label
        job = world.queue(10, ["linux"])
        await asyncio.sleep(100)
        assert not world.provider.made
        await world.until(lambda: world.provider.made, within=30)
        assert "pool plain" in await world.explain(job)
        await world.finish(job)
        assert len(world.provider.made) == 1


@virtual_time
async def test_a_job_that_its_sets_group_excludes_goes_to_a_plain_pool_at_once():
    async with World(pool("plain", ("linux", "x64")), arc(runner_group="few")) as world:
        group = world.github.add_runner_group("acme", "few", ["acme/other"])
        found = await liveness(world)
        await asyncio.sleep(70)
        world.scale_sets.state.move(found, group.id)
        await world.finish(world.queue(1, ["linux"]), within=60)


@virtual_time
async def test_a_full_set_passes_nothing_on():
    async with World(pool("plain", ("linux", "x64")), arc(max=1)) as world:
        await liveness(world)
        await world.finish(world.queue(300), world.queue(1), within=600)
        await nothing_left(world)
        assert {machine.pool for machine in world.ended} == {"arc"}


@virtual_time
async def test_a_listing_without_the_sets_runners_sweeps_only_the_others(monkeypatch):
    async with World(arc(min=1)) as world:
        runners = type(world.scale_sets.runners)
        whole = runners.list

        async def partly(self, scope):
            raise PartlyListed("Forbidden", [r for r in await whole(self, scope) if not r.in_set])

        monkeypatch.setattr(runners, "list", partly)
        world.github.register("acme", f"{INSTALLATION}-lost-1", ["linux"])
        await asyncio.sleep(400)
        assert [bool(runner.scale_set) for runner in world.github.runners] == [True]
        assert len(world.provider.made) == 1
