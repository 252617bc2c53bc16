"""Which limit a machine is held to, and from when it counts."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from hostler.guest.deadlines import MachineDeadline
from hostler.guest.protocol import Times
from hostler.guest.runner.process import Progress
from tests.guest.clocks import VirtualClock
from tests.guest.rig import PROFILE

LIMITS = replace(PROFILE, boot_timeout_s=300, job_timeout_s=3600)


@pytest.fixture
def machine():
    clock, runner = VirtualClock(), SimpleNamespace(progress=Progress())
    deadline = MachineDeadline(clock, LIMITS, runner, wait_s=60)
    return SimpleNamespace(clock=clock, runner=runner, deadline=deadline)


def test_orders_replace_the_wait_with_their_own_from_when_they_are_read(machine):
    machine.clock.sleep(50)
    assert machine.deadline.left_s() == 10
    machine.deadline.renew(5)
    machine.clock.sleep(1)
    assert machine.deadline.left_s() == 4


@pytest.mark.parametrize("wait_s", [0, 10_000])
def test_a_job_has_job_timeout_from_its_start_whatever_the_orders(machine, wait_s):
    machine.clock.sleep(50)
    machine.runner.progress = Progress().with_job(machine.clock.monotonic())
    machine.clock.sleep(600)
    machine.deadline.renew(wait_s)
    assert machine.deadline.left_s() == 3000


def test_the_wait_begins_again_at_a_jobs_end(machine):
    machine.clock.sleep(500)
    machine.runner.progress = Progress(jobs=1, ended_at=machine.clock.monotonic())
    assert machine.deadline.left_s() == 60


def test_cleaning_has_boot_timeout_and_the_wait_begins_again_after_it(machine):
    machine.deadline.begin_cleaning()
    machine.clock.sleep(200)
    assert machine.deadline.left_s() == 100
    machine.deadline.end_cleaning()
    assert machine.deadline.left_s() == 60


def test_the_watchdog_takes_the_guests_deadline_but_not_its_slack(machine):
    watchdogs = MachineDeadline(machine.clock, LIMITS, machine.runner, wait_s=60)
    machine.deadline.slack_s = 2
    machine.deadline.renew(90)
    machine.clock.sleep(30)
    watchdogs.take(json.loads(json.dumps(machine.deadline.note())))
    assert (watchdogs.left_s(), machine.deadline.left_s()) == (60, 62)


@pytest.mark.parametrize(("new_s", "running_s"), [(100, 3600), (9000, 9000)])
def test_a_new_job_timeout_holds_for_the_next_job_and_shortens_none(machine, new_s, running_s):
    watchdogs = MachineDeadline(machine.clock, LIMITS, machine.runner, wait_s=60)
    machine.runner.progress = Progress().with_job(machine.clock.monotonic())
    for _ in range(2):
        machine.deadline.follow(Times(new_s, 300, 5, 15))
    watchdogs.take(json.loads(json.dumps(machine.deadline.note())))
    assert (machine.deadline.left_s(), watchdogs.left_s()) == (running_s, running_s)
    machine.runner.progress = Progress(jobs=1).with_job(machine.clock.monotonic())
    assert (machine.deadline.left_s(), watchdogs.left_s()) == (new_s, new_s)
