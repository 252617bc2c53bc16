"""The first promise: no running job is killed.

GitHub may hand an idle runner a job at any instant. So a machine retires in three steps, and any
evidence of work stops it where it stands:

1. Its registration is removed, which GitHub refuses for a busy runner: `may_deregister`.
2. Its guest is told to stop, and confirms that it has no job: `orders.wanted`, `endings.reported`.
3. Its instance is ended: `may_end`.

A release takes the first two, and the guest cleans the machine instead of stopping. Only a deadline
(`deadlines.overdue`) or an operator's force ends a machine whose guest has not confirmed.

These rules trust the record. One that was read from the store is first checked: see `outrun`.
"""

from collections.abc import Container

from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import Machine, Status


def can_have_no_job(machine: Machine) -> bool:
    """Whether the machine can skip the first two steps.

    A draining machine with no runner on record is an orphan or has outrun it, so may have any.
    """
    unregistered = machine.runner is None and machine.status is not Status.DRAINING
    return unregistered or machine.instance is None


def has_steps_left(machine: Machine) -> bool:
    return machine.status is Status.TERMINATING or _runner_must_go(machine)


def may_deregister(machine: Machine, liveness: Liveness | None) -> bool:
    """Whether to ask GitHub to remove the runner of a machine that is leaving.

    GitHub says        The guest says           Remove
    -----------------  -----------------------  -----------------------------------------
    job in progress    anything                 no
    anything else      not busy                 yes
    job closed         busy                     yes: the runner is exiting, or stuck
    nothing of a job   busy, then fell silent   yes: GitHub refuses if it is still busy
    nothing of a job   busy                     no
    """
    if not _runner_must_go(machine):
        return False
    if not machine.busy:
        return True
    # GitHub has been known to call a busy runner idle, and would then let us remove it.
    if machine.job_status is JobStatus.IN_PROGRESS:
        return False
    return liveness is Liveness.SILENT or machine.overstays_since is not None


def may_replace_runner(machine: Machine, planned_for: Machine) -> bool:
    """Whether a claim's machine is still between the same two jobs as when that was planned."""
    return machine.use == planned_for.use and not (machine.busy or machine.leaving)


def may_end(machine: Machine, open_launches: Container[str]) -> bool:
    """A launch that is still open may yet give the machine an instance to end."""
    launched = machine.instance is not None or machine.launch_id not in open_launches
    return machine.status is Status.TERMINATING and launched


def _runner_must_go(machine: Machine) -> bool:
    return machine.leaving and machine.runner is not None and not machine.runner.removed
