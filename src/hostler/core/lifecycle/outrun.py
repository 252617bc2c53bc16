"""A machine that has outrun its record, as it does when an older copy of the store is restored.

A record is saved before anything is done for it, so in the ordinary way no guest is ever ahead of
its record. One that is has had orders which the record knows nothing of. What the record says of
its runner, claim and job is then dropped, and the machine retires in the three safe steps.
"""

from msgspec.structs import replace

from hostler.core.lifecycle.events import Outran
from hostler.core.model.machines import Machine, Status, Termination, Use
from hostler.core.model.reasons import Why
from hostler.guest.protocol import Report

_MAX_DIGITS = 9


def is_later_runner(machine: Machine, name: str) -> bool:
    """Whether one of the machine's runners is later than any on its record."""
    if number := _number_in(name):
        return number > machine.use.runners
    return machine.runner is None and not machine.use.runners


def has_moved_on(machine: Machine, report: Report, runner_name: str) -> bool:
    """`runner_name` is the report's, or "" if that cannot be one of this machine's."""
    if report.ending:
        return False
    if runner_name and is_later_runner(machine, runner_name):
        return True
    if machine.outrun or not machine.pool:  # Neither record counts the guest's releases.
        return False
    if report.released > machine.use.claims + (machine.use.released_at is not None):
        return True
    # A standby that was called before it had stopped would not come back from a stop.
    stopping = machine.status is Status.STANDBY and not machine.stopped
    return stopping and not (report.prepared or report.resumed)


def would_lose_its_job(machine: Machine, report: Report) -> bool:
    """Whether it is being ended in ignorance of the job that its guest reports."""
    if not (machine.status is Status.TERMINATING and machine.termination):
        return False
    reason = machine.termination.reason
    knowingly = machine.lost or is_forced(machine) or Why.JOB_TIMEOUT.gave(reason)
    return report.busy and not (report.ending or knowingly or Why.OVERSTAYED.gave(reason))


def is_forced(machine: Machine) -> bool:
    return machine.termination is not None and Why.OPERATOR_FORCED.gave(machine.termination.reason)


def caught_up(machine: Machine, event: Outran, now: float) -> Machine:
    """Any job that it has is timed from now, since nobody knows when that began."""
    standby = machine.standby and replace(
        machine.standby,
        called_at=machine.standby.called_at or now,
        started_at=machine.standby.started_at or (machine.standby.stopped_at and now),
    )
    runners = max(machine.use.runners, _number_in(event.runner.name) if event.runner else 0)
    return replace(
        machine,
        outrun=True,
        runner=event.runner,
        use=Use(runners=runners, jobs_begun=event.jobs_done, jobs_before=event.jobs_done),
        standby=standby,
        guest_busy=False,
        job_id=None,
        job_status=None,
        job_started_at=None,
        job_closed_at=None,
        termination=Termination(Status.RETIRED, Why.OUTRUN(), now),
        reason=Why.OUTRUN(),
        since=now,
    )


def _number_in(runner_name: str) -> int:
    _, _, number = runner_name.partition(".")
    return int(number) if number.isdecimal() and len(number) <= _MAX_DIGITS else 0
