"""`warm = "auto"`: how many spares each pool needs for its jobs to wait `target_wait` on average.

Jobs come in two ways. A **burst** comes unannounced, so only its odds can be known: see `rhythm`.
A **wave** follows a job that is still open: see `job_models`. `spares` adds the two up, and keeps
the machines whose chance of being needed is over a threshold: see `threshold`.

It is told only what has happened. Nothing here sees how long a running job will take.
"""

from collections.abc import Iterable, Set
from copy import deepcopy

from msgspec import Struct
from msgspec.structs import replace

from hostler.core.forecast.job_models import JobModel, JobModels, Kind, Seen
from hostler.core.forecast.reasoning import Reasoning, reasoning
from hostler.core.forecast.rhythm import Rhythm
from hostler.core.forecast.spares import Experience, Spares
from hostler.core.model.pools import Pool
from hostler.core.timer import Timer

__all__ = ["Forecast", "ForecastState", "Kind", "Knowledge", "Reasoning", "Seen", "subject"]

Knowledge = Experience | JobModel


class ForecastState(Struct, frozen=True, kw_only=True):
    """What has been learned of one pool, or of one kind of job, as it is stored."""

    id: str
    knowledge: Knowledge
    learned_at: float
    ended_at: float | None = None
    version: int = 0

    @property
    def key(self) -> str:
        return self.id


def subject(knowledge: Knowledge) -> str | Kind:
    return knowledge.kind if isinstance(knowledge, JobModel) else knowledge.pool


class Forecast:
    def __init__(self, pools: Iterable[Pool], now: float, known: Iterable[Knowledge] = ()) -> None:
        """`pools` are as the file has them. `known` has the stalest first."""
        names = [pool.name for pool in pools if pool.forecast]
        past, models = {name: Experience(name, Rhythm(now)) for name in names}, []
        for knowledge in known:
            if isinstance(knowledge, JobModel):
                models.append(knowledge)
            elif knowledge.pool in past:
                past[knowledge.pool] = deepcopy(knowledge)
        self._spares = {name: Spares(past[name]) for name in names}
        self._boots_s = {name: past[name].boot_s for name in names}
        self._invalid: set[str] = set()
        self._job_models = JobModels(models, self._boots_s, self._invalid.update)

    def knowledge(self) -> list[Knowledge]:
        past = (deepcopy(spares.experience) for spares in self._spares.values())
        return [*past, *self._job_models.models.values()]

    def knows(self, job_id: int) -> bool:
        return job_id in self._job_models.jobs

    def queued(self, job: Seen) -> None:
        """Jobs of every pool and of none: any may be followed by one that is forecast."""
        self._job_models.watch(job)
        self.routed(job.id, job.pool, job.queued_at)

    def routed(self, job_id: int, pool: str, now: float) -> None:
        """A job that spills is demand on each pool that it comes to. Its wait is the last one's."""
        job = self._job_models.jobs[job_id]
        job.pool = pool
        if pool not in job.passed and (spares := self._spares.get(pool)):
            job.passed += (pool,)
            spares.queued(job.run_id, job.notice_s, now)
            self._invalid.add(pool)

    def found(self, job: Seen) -> None:
        """A job that was queued while nobody was watching."""
        job.passed = (job.pool,)
        self._job_models.watch(job)

    def started(self, job_id: int, now: float, wait_s: float | None) -> None:
        """With no `wait_s` if it waited for something other than a machine."""
        job = self._job_models.jobs[job_id]
        job.started_at = now
        if wait_s is not None and (spares := self._spares.get(job.pool)):
            spares.started(wait_s)

    def ended(self, job_id: int, now: float, *, fruitless: bool = False) -> None:
        self._job_models.ended(self._job_models.jobs[job_id], now, fruitless=fruitless)

    def heard_late(self, job_id: int) -> None:
        """Nothing is to be learned from this job's run."""
        self._job_models.jobs[job_id].heard_late = True

    def booted(self, pool: str, boot_s: float) -> None:
        if spares := self._spares.get(pool):
            spares.booted(boot_s)
            self._boots_s[pool] = spares.experience.boot_s

    def advance(self, timer: Timer) -> Set[str]:
        """Age the open jobs. Return the pools that have changed since they were last `sized`."""
        self._job_models.advance(timer.now)
        timer.set_alarm(self._job_models.wake_at)
        return self._invalid

    def sized(self, pool: Pool, timer: Timer) -> Pool:
        """The pool as it is scheduled now, with its `warm` filled in if that is "auto".

        That holds until the timer's end, or until `advance` names the pool.
        """
        if (spares := self._spares.get(pool.name)) is None:
            return pool
        spares.set_target(pool.target_wait_s)
        if pool.name in self._invalid:
            self._invalid.discard(pool.name)
            spares.invalidate()
        if timer.now >= spares.wake_at:
            spares.review(self._job_models.waves_for(pool.name), timer.now)
        timer.set_alarm(spares.wake_at)
        return replace(pool, warm=min(spares.count, pool.max)) if pool.target_wait_s else pool

    def reasoning(self, pool: Pool) -> Reasoning | None:
        if not pool.target_wait_s or (spares := self._spares.get(pool.name)) is None:
            return None
        return reasoning(pool, spares, self._job_models.waves_for(pool.name))
