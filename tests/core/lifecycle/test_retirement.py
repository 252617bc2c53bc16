"""The first promise, event by event."""

import pytest

from hostler.core import lifecycle
from hostler.core.lifecycle import events as on
from hostler.core.lifecycle import orders, retirement
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import Instance, Status
from hostler.core.model.reasons import Why
from hostler.guest.protocol import Ending, Report
from tests.core.samples import machine

INSTANCE = Instance("i", "l", "host")
RETIRE = on.Retired(Status.RETIRED, Why.OPERATOR_RETIRED())


def retiring(**fields):
    return lifecycle.apply(machine(instance=INSTANCE, **fields), RETIRE, 10)


def told_to_stop(record):
    return orders.wanted(record, 1, None, fixed=False).stop


def test_a_listening_machine_ends_only_after_github_and_its_guest_agree():
    record = retiring()
    assert record.status is Status.RUNNING
    assert retirement.may_deregister(record, None)
    assert not told_to_stop(record)

    record = lifecycle.apply(record, on.RunnerRemoved(), 11)
    assert told_to_stop(record)
    assert not retirement.may_end(record, ())

    confirmed = on.Reported(Report(9, ending=Ending.STOPPED))
    record = lifecycle.apply(record, confirmed, 12)
    record = lifecycle.apply(record, lifecycle.consequence(record, confirmed, 12), 12)
    assert retirement.may_end(record, ())

    record = lifecycle.apply(record, on.Closed(confirmed=True), 13)
    assert (record.status, record.reason, record.ended_at) == (Status.RETIRED, RETIRE.reason, 13)


def test_a_machine_with_no_runner_skips_to_the_last_step():
    assert retirement.may_end(retiring(status="idle"), ())


def test_a_machine_is_not_closed_while_its_launch_may_yet_make_an_instance():
    record = lifecycle.apply(machine(status="pending"), RETIRE, 10)
    assert not retirement.may_end(record, {record.launch_id})
    assert retirement.may_end(record, ())


@pytest.mark.parametrize(
    ("guest_busy", "on_github", "liveness", "allowed"),
    [
        (False, None, None, True),
        (False, JobStatus.IN_PROGRESS, None, False),
        (True, JobStatus.IN_PROGRESS, Liveness.SILENT, False),
        (True, None, None, False),
        (True, None, Liveness.UNREACHABLE, False),
        (True, None, Liveness.SILENT, True),
        (True, JobStatus.COMPLETED, None, True),
    ],
)
def test_evidence_of_work_keeps_a_runner_registered(guest_busy, on_github, liveness, allowed):
    closed_at = 5 if on_github is JobStatus.COMPLETED else None
    record = retiring(busy=guest_busy, job_status=on_github, job_closed_at=closed_at)
    assert retirement.may_deregister(record, liveness) is allowed
