"""Jobs that failed because their machine was lost, and which of them to run again.

GitHub calls such a job a failure like any other. It takes two witnesses to say otherwise, and they
speak in either order: GitHub, that no step failed; and the machine, that it went with no last word.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hostler.core.model.jobs import Job, JobFact
from hostler.core.model.machines import ENDED, Machine, Status
from hostler.core.model.scope import Repository


class Interruption(Struct, frozen=True, kw_only=True):
    """A job that was cut short on a machine of ours, until we know why and have dealt with it."""

    id: str
    job_id: int
    pool: str
    run_id: int
    repository: Repository
    name: str
    runner_name: str
    created_at: float
    cause: str = ""  # once its machine is known to be lost; what is left is to re-run it
    asked: bool = False  # saved before GitHub is asked to re-run it
    ended_at: float | None = None
    version: int = 0

    @property
    def key(self) -> str:
        return self.id


def suspected(job: Job, loss_id: str, now: float) -> Interruption:
    return Interruption(
        id=loss_id,
        job_id=job.id,
        pool=job.pool,
        run_id=job.run_id,
        repository=job.repository,
        name=job.name,
        runner_name=job.runner_name,
        created_at=now,
    )


def cause(machine: Machine) -> str:
    """How the machine was lost, or "" if its record does not say that it was."""
    if machine.termination and machine.termination.status is Status.TIMEOUT:
        return ""
    return "its spot instance was taken back" if machine.interrupted else machine.lost


def cleared(machine: Machine, fact: JobFact) -> Machine:
    """A machine that seemed to vanish had only ended itself unheard, if its job ran its course."""
    ran_its_course = fact.conclusion in ("success", "failure") and not fact.cut_short
    if not (ran_its_course and machine.lost and machine.termination) or machine.claim:
        return machine
    return _corrected(replace(machine, lost=""), Status.COMPLETED, "its job ended")


def blamed(machine: Machine) -> Machine:
    """A machine that went just after GitHub had closed its job did not end in good order."""
    if machine.termination is None or machine.termination.status is Status.FAILED:
        return machine
    return _corrected(machine, Status.FAILED, f"{cause(machine)} during its job")


def _corrected(machine: Machine, outcome: Status, reason: str) -> Machine:
    """Not a step in its life, but a better account of its end."""
    termination = machine.termination and replace(
        machine.termination, status=outcome, reason=reason
    )
    status = outcome if machine.status in ENDED else machine.status
    return replace(machine, termination=termination, status=status, reason=reason)


def lost_before(loss: Interruption, jobs: Sequence[JobFact]) -> bool:
    """Whether an earlier attempt at the same job was cut short too, by all its run's jobs.

    Ids change with each attempt, even for jobs that are only carried over. So a name says which job
    it is, and a runner's name which execution. GitHub keeps this history for as long as a run can
    be re-run, which our store may not.
    """
    namesakes = [job for job in jobs if job.name == loss.name]
    attempt = min((j.attempt for j in namesakes if j.runner_name == loss.runner_name), default=0)
    return any(job.cut_short and job.attempt < attempt for job in namesakes)


def standing(loss: Interruption, jobs: Sequence[JobFact]) -> JobFact | None:
    """The lost execution as the latest attempt has it; None once another has taken its place."""
    latest = max((job.attempt for job in jobs), default=0)
    wanted = latest, loss.name, loss.runner_name
    return next((job for job in jobs if (job.attempt, job.name, job.runner_name) == wanted), None)
