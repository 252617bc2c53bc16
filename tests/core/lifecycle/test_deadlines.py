import math

import pytest

from hostler.core.absences import Absences
from hostler.core.lifecycle.deadlines import GUEST_CANCELS_WITHIN_S, overdue
from hostler.core.model.machines import ENDED, Status, Termination
from hostler.core.model.pools import Limits
from hostler.core.timer import Timer, spoken
from tests.core.samples import machine


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("status", sorted(set(Status) - ENDED - {Status.TERMINATING}))
def test_every_live_status_has_a_deadline(status, busy):
    termination = Termination(Status.RETIRED, "surplus", 0) if status is Status.DRAINING else None
    subject, timer = machine(status=status, busy=busy, termination=termination), Timer(1)
    assert overdue(subject, None, timer) is None
    assert timer.wake_at < math.inf
    assert overdue(subject, None, Timer(timer.wake_at)) is not None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (0.25, "0.2s"), (45, "45s"), (600, "10m"), (5400, "1h30m"), (86_461, "1d")],
)
def test_lengths_of_time_are_spoken_as_the_configuration_spells_them(seconds, text):
    assert spoken(seconds) == text


def test_another_leaders_clock_cuts_no_job_short():
    busy, due = machine(busy=True), Limits().job_timeout_s + GUEST_CANCELS_WITHIN_S
    assert overdue(busy, None, Timer(due))
    taken_over = Absences(timed_since=busy.job_started_at + 600)
    assert not overdue(busy, None, Timer(due + 599), taken_over)
    assert overdue(busy, None, Timer(due + 600), taken_over)


def test_by_default_a_job_may_take_githubs_five_days_and_the_time_to_be_cancelled():
    assert not overdue(machine(busy=True), None, Timer(5 * 24 * 3600 + 600))
