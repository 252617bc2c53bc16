"""How a machine of a `reuse` pool passes from job to job, and from claim to claim.

Its guest counts the jobs that it begins, and GitHub names them. A machine moves on only when the
two agree, so no job that we have not seen can leave it dirty for the next run.

The guest is "ahead" while it has begun more jobs than GitHub has named, and "behind" while fewer.
A job is "open" while GitHub says that it is in progress. When the guest reports:

    The report                       Given                          Result
    -------------------------------  -----------------------------  --------------------------------
    counts a new job, so is ahead    a job is open                  that job is over; its clock runs
    counts a new job, so is ahead    no job is open                 an unnamed job starts now
    is busy                                                         its clock starts, if it has not
    is not busy                      a job began; it is not behind  the job is over
    confirms this claim's release    it is draining                 it is clean

When GitHub names a job, the first row applies to any, and then the first other row that fits:

    The job                          Given                          Result
    -------------------------------  -----------------------------  --------------------------------
    is new, and of another run                                      tainted
    was named, and is not current                                   ignored
    is in progress                   another job was named          it takes over, with a new clock
    is in progress                   the guest ended it 60 s ago    tainted; it becomes current
    is in progress                                                  it becomes current
    is not in progress               another job is open            only counted
    is not in progress               the guest is busy, and ahead   the guest's job stays unnamed
    is not in progress                                              it becomes current, and is over

A machine returns to its pool once it is clean and `settled`, unless it is tainted or due to end.
"""

from msgspec.structs import replace

from hostler.core.lifecycle.events import Cleaned
from hostler.core.lifecycle.state_table import reach
from hostler.core.model.jobs import Job, JobStatus
from hostler.core.model.machines import Claim, Machine, Status, Use
from hostler.core.model.reasons import Why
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


def after_naming(machine: Machine, job: Job, now: float) -> Machine:
    """GitHub says that this job ran, or is running, on one of the machine's runners."""
    use, claim = machine.use, machine.claim
    current = machine.job_id == job.id and machine.job_status is not None
    if job.id in use.jobs_named and not current:
        return machine
    if job.id not in use.jobs_named:
        machine = _using(machine, jobs_named=(*use.jobs_named, job.id))
        if not (claim and claim.run_id == job.run_id):
            machine = _using(machine, taint=Why.FOREIGN_JOB(job.id))

    if job.status is JobStatus.IN_PROGRESS:
        if machine.job_status is not None and not current:
            machine = _unnamed_job(machine, now)
        elif use.job_ended_at and job.changed_at < use.job_ended_at < now - ACCOUNT_WITHIN_S:
            machine = _using(machine, taint=Why.FALSE_END(job.id))
    elif machine.job_status is JobStatus.IN_PROGRESS and not current:
        return machine  # a late event about an earlier job
    elif machine.guest_busy and machine.use.unnamed > 0:
        return machine if machine.job_status is None else _unnamed_job(machine, now)
    else:
        machine = _job_over(machine, now)
    return _returned(with_job(machine, job, now), now)


def with_job(machine: Machine, job: Job, now: float) -> Machine:
    """GitHub says that this is its current job, and whether that is over."""
    closed_at = machine.job_closed_at if machine.job_id == job.id else None
    return replace(
        machine,
        job_id=job.id,
        job_status=job.status,
        job_started_at=machine.job_started_at or now,
        job_closed_at=(closed_at or now) if job.status is JobStatus.COMPLETED else None,
    )


def continued(machine: Machine, now: float) -> Machine:
    """Its job is over, and it waits for the claim's next."""
    machine = replace(machine, job_id=None, job_status=None, job_started_at=None, since=now)
    return _using(machine, job_ended_at=None)


def _returned(machine: Machine, now: float) -> Machine:
    use, claim = machine.use, machine.claim
    if not (claim and use.clean and settled(machine)) or machine.termination or use.taint:
        return machine
    use = Use(
        claims=use.claims + 1,
        runners=use.runners,
        repository=claim.repository.key if use.jobs_named else use.repository,
        public=claim.repository.public if use.jobs_named else use.public,
        jobs_begun=use.jobs_begun,
        jobs_before=use.jobs_begun,
    )
    machine = reach(continued(machine, now), Cleaned, now)
    return replace(machine, runner=None, use=use, reason=Why.CLEANED())


def _unnamed_job(machine: Machine, now: float) -> Machine:
    machine = replace(machine, job_id=None, job_status=None, job_started_at=now)
    return _using(machine, job_ended_at=None)


def _job_over(machine: Machine, now: float) -> Machine:
    return _using(machine, job_ended_at=machine.use.job_ended_at or now)


def _using(machine: Machine, **changes: object) -> Machine:
    return replace(machine, use=replace(machine.use, **changes))
