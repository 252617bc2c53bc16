"""Whether a queued job is left to a scale set, or to the plain pools that `matching` gives.

A scale set's job needs no pool, because it is in the set's count. But GitHub may never give a set
a job that it seems to match, so such a job is passed on to the plain pools that match it too.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial

from hostler.coordinator.demand.runner_groups import RunnerGroups
from hostler.coordinator.runtime.context import Context
from hostler.core.model.jobs import Job, JobStatus
from hostler.core.model.pools import Pool
from hostler.core.scheduler.matching import candidates
from hostler.core.timer import Timer

# Long enough for a webhook or a poll to say that the set's runner has taken the job after all.
PASS_ON_AFTER_S = 120
_MATCHES_CACHED = 10_000


class Routing:
    def __init__(self, ctx: Context, runner_groups: RunnerGroups) -> None:
        pools = ctx.config.pools
        self._runner_groups = runner_groups
        self._sets = [pool for pool in pools if pool.scale_set]
        self._best = lru_cache(_MATCHES_CACHED)(partial(candidates, pools))
        plain = [pool for pool in pools if not pool.scale_set]
        self._plain = lru_cache(_MATCHES_CACHED)(partial(candidates, plain))
        self._left_at: dict[int, float] = {}  # by job, when its sets first had nothing waiting
        self._passed: set[int] = set()
        self._queued = ctx.records.jobs.index(self._kind_of_pool)

    def review(self, unoccupied: Collection[str], timer: Timer) -> None:
        """`unoccupied` names the sets below their max, with no assigned job yet to start."""
        before, self._left_at, self._passed = self._left_at, {}, set()
        for job in self._queued.under("set", timer):
            if not (plain := self.pools(job)):
                continue
            sets = self._sets_open_to(job)
            left = all(name in unoccupied for name in sets)
            if left or job.id in before:
                self._left_at[job.id] = before.get(job.id, timer.now)
            overdue = left and timer.reached(self._left_at[job.id] + PASS_ON_AFTER_S)
            if overdue or not sets or any(pool.name == job.pool for pool in plain):
                self._passed.add(job.id)

    def demand(self, timer: Timer) -> list[Job]:
        """The queued jobs that are ours to find a machine for."""
        passed = [job for job in self._queued.under("set", timer) if job.id in self._passed]
        return self._queued.under("plain", timer) + passed

    def pools(self, job: Job) -> Sequence[Pool]:
        """The plain pools that could run it, best first."""
        pools = self._plain(job.repository, job.labels, job.run_id)
        return [pool for pool in pools if self._runner_groups.admits(pool, job.repository)]

    def _kind_of_pool(self, job: Job, _: Timer) -> str | None:
        if job.status is not JobStatus.QUEUED:
            return None
        pools = self._best(job.repository, job.labels, job.run_id) if self._sets else ()
        return "set" if pools and pools[0].scale_set else "plain"

    def _sets_open_to(self, job: Job) -> list[str]:
        return [
            pool.name
            for pool in self._sets
            if candidates([pool], job.repository, job.labels, job.run_id)
            and self._runner_groups.admits(pool, job.repository)
        ]
