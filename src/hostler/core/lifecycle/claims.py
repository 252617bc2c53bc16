"""How a machine of a `reuse` pool passes from job to job, and from claim to claim.

Its guest counts the jobs that it begins, and GitHub names them. A machine moves on only when the
two agree, so no job that we have not seen can leave it dirty for the next run.
"""

from msgspec.structs import replace

from hostler.core.model.jobs import Job, JobStatus
from hostler.core.model.machines import Claim, Machine, Status, Use
from hostler.guest.protocol import Report, Signal

# How long GitHub has to name a job that the guest has begun, or to confirm its end.

ACCOUNT_WITHIN_S = 60


def claim_of(job: Job) -> Claim:
    """A job that matched a `reuse` pool has one label, and is itself the claim."""
    return Claim(job.labels[0], job.run_id, job.repository)


def settled(machine: Machine) -> bool:
    """Whether both witnesses say that it has no job, and agree on those that it has had."""
    return not machine.busy and machine.use.unnamed == 0


def after_report(machine: Machine, report: Report, now: float) -> Machine:
    more = report.jobs > machine.use.jobs_begun
    machine = _using(machine, jobs_begun=max(report.jobs, machine.use.jobs_begun))
    if more and machine.use.unnamed > 0:
        # While GitHub says that a job is running, no report can start its clock again.

        still_open = machine.job_status is JobStatus.IN_PROGRESS
        machine = _job_over(machine, now) if still_open else _unnamed_job(machine, now)
    if report.busy:
        machine = replace(machine, job_started_at=machine.job_started_at or now)
    elif machine.job_started_at is not None and machine.use.unnamed >= 0:
        machine = _job_over(machine, now)
    if report.signal is Signal.UD_REMOVE_REG_OK and report.released > machine.use.claims:
        machine = _using(machine, clean=machine.status is Status.DRAINING)
    return _returned(replace(machine, guest_busy=report.busy), now)


def after_event(machine: Machine, job: Job, now: float) -> Machine:
    """GitHub says that this job ran, or is running, on one of the machine's runners."""
    use, claim = machine.use, machine.claim
    current = machine.job_id == job.id and machine.job_status is not None
    if job.id in use.jobs_named and not current:
        return machine
    if job.id not in use.jobs_named:
        machine = _using(machine, jobs_named=(*use.jobs_named, job.id))
        if not (claim and claim.run_id == job.run_id):
            machine = _using(machine, taint=f"it ran job {job.id}, from outside its claim")

    if job.status is JobStatus.IN_PROGRESS:
        if machine.job_status is not None and not current:
            machine = _unnamed_job(machine, now)
        elif use.job_ended_at and job.changed_at < use.job_ended_at < now - ACCOUNT_WITHIN_S:
            machine = _using(machine, taint=f"its guest said that job {job.id} had ended, falsely")
    elif machine.job_status is JobStatus.IN_PROGRESS and not current:
        return machine  # late news of an earlier job
    elif machine.guest_busy and machine.use.unnamed > 0:
        return machine if machine.job_status is None else _unnamed_job(machine, now)
    else:
        machine = _job_over(machine, now)
    return _returned(machine.named_for(job, now), now)


def continued(machine: Machine, now: float) -> Machine:
    """Its job is over, and it waits for the claim's next."""
    machine = replace(machine, job_id=None, job_status=None, job_started_at=None, since=now)
    return _using(machine, job_ended_at=None)


def released(machine: Machine, reason: str, now: float) -> Machine:
    return _using(replace(machine, reason=reason), released_at=now)


def _returned(machine: Machine, now: float) -> Machine:
    use, claim = machine.use, machine.claim
    if not (claim and use.clean and settled(machine)) or machine.termination or use.taint:
        return machine
    use = Use(
        claims=use.claims + 1,
        runners=use.runners,
        repository=claim.repository.name.lower() if use.jobs_named else use.repository,
        jobs_begun=use.jobs_begun,
        jobs_before=use.jobs_begun,
    )
    machine = continued(machine, now).to(Status.IDLE, now, "it is clean, and back in its pool")
    return replace(machine, runner=None, use=use)


def _unnamed_job(machine: Machine, now: float) -> Machine:
    machine = replace(machine, job_id=None, job_status=None, job_started_at=now)
    return _using(machine, job_ended_at=None)


def _job_over(machine: Machine, now: float) -> Machine:
    return _using(machine, job_ended_at=machine.use.job_ended_at or now)


def _using(machine: Machine, **changes: object) -> Machine:
    return replace(machine, use=replace(machine.use, **changes))
