"""What a guest's report means for its machine: how far it has come, or how it ended."""

from msgspec.structs import replace

from hostler.core.lifecycle import backoff, claims
from hostler.core.lifecycle.deadlines import timed_out
from hostler.core.model.machines import Machine, Status
from hostler.guest.protocol import Ending, Report, Signal

_FAILURES = {
    Signal.UD_FAILED: "it could not be set up",  # by furnishing or by its pre-runner script
    Signal.UD_REG_FAILED: "its runner failed to register",
    Signal.UD_REMOVE_REG_FAILED: "it could not be made fit for reuse",
}


def advanced(machine: Machine, report: Report, now: float) -> Machine:
    """Reports can be skipped, so each one is taken to imply those before it."""
    if report.resumed and (standby := machine.standby) and standby.stopped_at:
        machine = replace(machine, standby=replace(standby, started_at=standby.started_at or now))
    if machine.in_stock and machine.status is Status.PENDING and report.prepared:
        return machine.to(Status.STANDBY, now, "prepared, and being stopped")
    if machine.in_stock or (machine.starting and not report.resumed):  # that is its first boot's
        return machine
    worked = report.busy or report.ending in (Ending.JOB_DONE, Ending.JOB_TIMEOUT)
    worked = worked or report.jobs > machine.use.jobs_begun
    listening = worked or (report.signal is Signal.UD_REG_OK and machine.has_taken(report))
    machine = replace(machine, interrupted=machine.interrupted or report.interrupted)
    machine = replace(machine, worker_broken=report.worker_broken)
    if machine.status is Status.PENDING and (listening or report.signal is Signal.UD_OK):
        status = Status.REGISTERING if machine.runner else Status.IDLE
        machine = machine.to(status, now, machine.reason if machine.termination else "it booted")
    if machine.status is Status.REGISTERING and listening:
        machine = machine.to(
            Status.RUNNING, now, machine.reason if machine.termination else "registered"
        )
    if machine.claim:
        return claims.after_report(machine, report, now)
    if worked and machine.status in (Status.RUNNING, Status.DRAINING):
        started_at = machine.job_started_at or now
        machine = replace(machine, guest_busy=report.busy, job_started_at=started_at)
    if report.ending is Ending.JOB_DONE and machine.runner:
        # GitHub removes an ephemeral runner itself. Were this forged, the sweep would see it.

        machine = replace(machine, runner=replace(machine.runner, removed=True))
    return machine


def is_final(report: Report) -> bool:
    return bool(report.ending) or report.signal in _FAILURES


def outcome(machine: Machine, report: Report, now: float) -> tuple[Status, str]:
    if report.ending is Ending.JOB_DONE:
        return Status.COMPLETED, "its job ended"
    if report.ending is Ending.JOB_TIMEOUT:
        return Status.TIMEOUT, timed_out(machine)
    if machine.interrupted:
        return interruption(machine)
    if machine.termination and (machine.job_started_at is None or machine.claim):
        return machine.termination.status, machine.termination.reason
    if report.ending is Ending.EXPIRED:
        if machine.status is Status.PENDING:
            return Status.TIMEOUT, "it did not boot within boot_timeout"
        return Status.RETIRED, "it ended itself, having had no orders for too long"
    if report.ending is Ending.STOPPED and not backoff.booting(machine, now):
        unfit = report.signal is Signal.UD_REMOVE_REG_FAILED
        return Status.RETIRED, report.detail if unfit else "its runner stopped"
    otherwise = "its runner failed" if machine.job_started_at else "its runner ended early"
    what = _FAILURES.get(report.signal or Signal.UD_OK, otherwise)
    return Status.FAILED, f"{what}: {report.detail}" if report.detail else what


def interruption(machine: Machine) -> tuple[Status, str]:
    if machine.job_started_at is None:
        return Status.RETIRED, "its spot instance was taken back"
    return Status.FAILED, "its spot instance was taken back during its job"
