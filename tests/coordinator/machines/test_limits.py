"""Time limits, boot failures, and retiring without killing a job."""

import asyncio
from itertools import pairwise

import pytest

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Status
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


@virtual_time
async def test_a_machine_that_never_boots_is_replaced_at_boot_timeout():
    async with World(pool(boot_timeout_s=100)) as world:
        world.provider.fault = lambda number: "hang" if number == 0 else ""
        await world.finish(world.queue(), within=200)
        stuck = world.ended[0]
        assert (stuck.status, round(stuck.ended_at - stuck.created_at)) == (Status.TIMEOUT, 100)
        assert "boot_timeout" in str(stuck.reason)


@pytest.mark.system
@virtual_time
async def test_job_timeout_runs_from_the_jobs_start_and_leaves_nothing():
    async with World(pool(warm=1, job_timeout_s=300)) as world:
        await asyncio.sleep(1000)
        job = world.queue(10_000)
        await world.until(lambda: job.started_at)
        await asyncio.sleep(301)
        assert "reached job_timeout (5m), and is being cancelled" in await world.explain(job)
        # This guest never cancels its job. A real one has had its minute to report by now.
        await world.until(lambda: world.provider.killed)
        assert clock() - job.started_at == pytest.approx(420, abs=1)
        assert "running, but its machine does not" in await world.explain(job)
        assert "job_timeout (5m)" in await world.explain(job)
        await world.until(lambda: job.runner not in world.github.runners, within=900)
        assert [m.status for m in world.ended] == [Status.TIMEOUT]


@virtual_time
async def test_no_report_extends_a_jobs_deadline():
    async with World(pool(job_timeout_s=300)) as world:
        job = world.queue(10_000)
        await world.until(lambda: job.started_at)
        await asyncio.sleep(200)
        for busy in (False, True):
            world.guest_of(job).say(busy=busy)
            await asyncio.sleep(1)
        await world.until(lambda: world.provider.killed, within=220)


@virtual_time
async def test_a_surplus_machine_serves_the_next_job_or_goes_at_idle_timeout():
    async with World(pool(idle_timeout_s=120)) as world:
        cancelled = [world.queue(), world.queue()]
        await asyncio.sleep(5)
        for job in cancelled:
            world.github.cancel_job(job)
        await asyncio.sleep(60)
        await world.finish(world.queue(1), within=5)
        await world.all_gone()
        assert [m.status for m in world.ended] == [Status.COMPLETED, Status.RETIRED]
        assert world.ended[1].ended_at - world.ended[1].created_at == pytest.approx(140, abs=2)


@virtual_time
async def test_max_age_replaces_a_waiting_machine_and_spares_a_busy_one():
    async with World(pool(min=2, max=2, max_age_s=600)) as world:
        job = world.queue(1000)
        await asyncio.sleep(700)
        assert ["max_age" in str(machine.reason) for machine in world.ended] == [True]
        assert len(world.listening) == 1
        await world.finish(job)


@pytest.mark.parametrize("offset_s", [-0.2, -0.04, 0.01, 0.04, 0.06, 0.15, 0.25])
@virtual_time
async def test_a_job_that_arrives_as_its_runner_is_retired_is_not_killed(offset_s):
    async with World(pool(min=1, max=1, max_age_s=600)) as world:
        await world.until(lambda: world.listening)
        (machine,) = world.views.live_machines()
        world.provider.guests[machine.instance_id].mute = True
        world.delays = lambda action, job: [3]
        for _ in range(int((machine.created_at + 600 - clock()) // 20)):
            await asyncio.sleep(20)
            guest = world.provider.guests[machine.instance_id]
            guest.mute = False
            guest.say()
            guest.mute = True
        await asyncio.sleep(machine.created_at + 600 + offset_s - clock())
        await world.finish(world.queue(200))
        assert not world.provider.killed


@virtual_time
async def test_the_guest_protects_a_job_that_github_has_lost_sight_of():
    async with World(pool(min=1, max=1, max_age_s=600)) as world:
        await world.until(lambda: world.listening)
        (machine,) = world.views.live_machines()
        world.delays = lambda action, job: []
        await asyncio.sleep(machine.created_at + 599 - clock())
        guest = world.provider.guests[machine.instance_id]
        guest.mute = True
        job = world.queue(500)
        await world.until(lambda: job.started_at)
        world.github.registrations.clear()  # so GitHub lets the removal through
        await world.until(lambda: world.views.live_machines()[0].status is Status.DRAINING)
        guest.mute = False
        await world.finish(job)
        assert not world.provider.killed


@virtual_time
async def test_a_silent_machine_keeps_its_job_and_stops_holding_a_place():
    async with World(pool(max=1)) as world:
        job = world.queue(1800)
        await world.until(lambda: job.started_at)
        world.guest_of(job).mute = True
        await world.finish(world.queue(), within=200)
        await world.finish(job)
        assert world.wire.calls["remove"] <= 1
        await world.all_gone()


@virtual_time
async def test_a_silent_idle_machine_is_deregistered_ended_and_replaced():
    async with World(pool(min=1, max=1)) as world:
        (runner,) = await world.until(lambda: world.listening)
        (guest,) = world.provider.guests.values()
        guest.power_off()
        guest.runner = None
        await world.until(lambda: world.ended and world.listening, within=70)
        assert runner not in world.github.runners
        assert "heartbeat" in str(world.ended[0].reason)


@virtual_time
async def test_silence_does_not_count_while_the_mailbox_cannot_be_read():
    async with World(pool(min=2, max=2)) as world:
        job = world.queue(2000)
        await world.until(lambda: job.started_at and world.listening)
        world.provider.cut_off()
        await asyncio.sleep(1500)
        world.provider.reconnect()
        await asyncio.sleep(100)
        assert (len(world.provider.made), world.ended) == (2, [])


@virtual_time
async def test_nothing_is_ended_on_the_word_of_a_github_that_is_down():
    async with World(pool(min=4, max=4)) as world:
        jobs = [world.queue(2000) for _ in range(2)]
        await world.until(lambda: len(world.listening) == 2 and all(j.started_at for j in jobs))
        world.wire.outage = Unavailable("GitHub said 502")
        await asyncio.sleep(1500)
        assert (world.ended, world.views.problems()) == ([], ["GitHub said 502"])
        world.wire.outage = None
        await world.finish(*jobs)
        assert world.views.problems() == []


@virtual_time
async def test_a_runner_that_github_has_dropped_is_replaced():
    async with World(pool(min=1, max=1)) as world:
        (runner,) = await world.until(lambda: world.listening)
        world.github.remove_runner(runner)
        await world.finish(world.queue(), within=900)


@virtual_time
async def test_machines_that_fail_to_boot_are_replaced_and_keep_their_log():
    async with World() as world:
        world.provider.fault = lambda number: "script" if number in (3, 4) else ""
        await world.finish(*(world.queue() for _ in range(10)), within=120)
        failed = [m for m in world.ended if m.status is Status.FAILED]
        reason = "it could not be set up: “the pre-runner script exited with code 1”"
        expected = (reason, "no mirror")
        assert [(str(m.reason), m.log) for m in failed] == [expected] * 2
        assert len(world.provider.made) == 12


@pytest.mark.parametrize("fault", ["script", "register", "deprecated"])
@virtual_time
async def test_a_failing_pool_backs_off_probes_with_one_machine_and_recovers(fault):
    async with World(pool(max=5)) as world:
        world.provider.fault = lambda number: fault
        jobs = [world.queue() for _ in range(5)]
        await asyncio.sleep(1200)
        gaps = [later - earlier for earlier, later in pairwise(world.provider.made[4:])]
        assert gaps == sorted(gaps, key=round)
        assert 20 < gaps[0] < 25
        assert 250 < gaps[-1] < 330
        assert "backing off" in await world.explain(jobs[-1])
        assert len(world.github.runners) <= 1

        world.provider.fault = lambda number: ""
        await world.finish(*jobs, within=450)
        await world.all_gone()


@virtual_time
async def test_a_pool_that_is_backing_off_spills_its_jobs():
    async with World(pool(), pool("spare", ("linux", "spare"))) as world:
        world.provider.fault = lambda number: "script" if number < 3 else ""
        await world.finish(*(world.queue() for _ in range(3)), within=120)
        await world.all_gone()
        assert "spare" in {machine.pool for machine in world.ended}


@virtual_time
async def test_a_providers_refusal_is_shown_and_backed_off():
    async with World() as world:
        world.provider.refusal = "no space left on device"
        job = world.queue()
        await asyncio.sleep(100)
        assert "no space left on device" in await world.explain(job)
        assert len(world.ended) < 10
        world.provider.refusal = ""
        await world.finish(job)


@virtual_time
async def test_a_refused_registration_is_explained_and_retried():
    async with World() as world:
        world.wire.outage = Refused("The App lacks a permission.")
        job = world.queue()
        await asyncio.sleep(100)
        assert "lacks a permission" in await world.explain(job)
        world.wire.outage = None
        await world.finish(job, within=200)
        assert len(world.provider.made) < 6
        await world.all_gone()


@virtual_time
async def test_a_github_that_is_slow_to_give_credentials_fails_no_boot():
    async with World(pool(boot_timeout_s=100)) as world:
        job = world.queue()
        await asyncio.sleep(1)
        world.wire.outage = Unavailable("GitHub said 502")
        await asyncio.sleep(500)
        world.wire.outage = None
        await world.finish(job, within=200)
        assert len(world.provider.made) == 1


@virtual_time
async def test_an_old_boot_failure_does_not_slow_a_later_burst():
    async with World(pool(idle_timeout_s=10)) as world:
        world.provider.fault = lambda number: "script" if number == 0 else ""
        cancelled = world.queue()
        await asyncio.sleep(5)
        world.github.cancel_job(cancelled)
        await asyncio.sleep(3600)
        for _ in range(10):
            world.queue()
        await world.until(lambda: len(world.provider.instances) == 10, within=2)


@virtual_time
async def test_a_spot_notice_is_recorded_as_that_and_is_no_boot_failure():
    async with World() as world:
        job = world.queue(1000)
        await world.until(lambda: job.started_at)
        world.guest_of(job).say(interrupted=True)
        await asyncio.sleep(120)
        world.provider.vanish("i-0")
        await world.all_gone()
        assert [str(m.reason) for m in world.ended] == [
            "its spot instance was taken back during its job"
        ]


@virtual_time
async def test_an_instance_that_vanishes_under_a_job_is_recorded_as_that():
    async with World() as world:
        job = world.queue(1000)
        await world.until(lambda: job.started_at)
        await asyncio.sleep(1)
        world.provider.vanish("i-0")
        await world.all_gone()
        assert [str(m.reason) for m in world.ended] == ["its instance vanished during its job"]
        assert not world.views.pools()[0].backing_off
