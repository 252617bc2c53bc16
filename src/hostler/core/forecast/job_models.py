"""Which jobs follow which in a workflow, and how long after.

GitHub shows no `needs` graph, and queues a dependent job only once what it needs has ended. So when
a run goes quiet, each of its later jobs is put down to the one whose end was nearest. That makes
one sample. From the last samples of a kind of job comes a hazard rate: the chance, at each age,
that an open job of that kind is about to be followed.
"""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct, field

from hostler.core.forecast.odds import Odds

MAX_KINDS = 1000
MAX_SAMPLES = 100  # of each kind
MAX_NAMES = 16  # of a kind's followers
MAX_RUN_JOBS = 300  # of one run that are learned from
GRACE_S = 20  # after a job's end, for its followers to be queued
TOGETHER_S = 2  # jobs that are queued this close do not follow one another
_LATE_EVENT_S = 600  # a job whose end is heard later than this was followed by nothing before it
# An open job's odds are worked out again after 10 s or 5% of its age, whichever is longer.
_STEP_S, _STEP = 10, 0.05
# All open jobs share this rate, because among so many the timing of one matters little.
_LOOKS_A_SECOND = 6
_USUAL_WAIT_S = 60  # of a job that runs elsewhere


class Kind(NamedTuple):
    repository: str
    workflow: str
    name: str


class Sample(Struct, frozen=True, array_like=True):
    age_s: float  # at which a job was followed, or no longer could be
    jobs: dict[str, int] = {}  # that followed it, by pool


_age = attrgetter("age_s")


class JobModel(Struct, frozen=True, dict=True, tag="habit"):
    """What has followed one kind of job."""

    kind: Kind
    samples: list[Sample] = field(default=[], name="sequels")
    names: list[str] = []  # of its latest followers

    @cached_property
    def _ages_s(self) -> list[float]:
        return sorted(sample.age_s for sample in self.samples)

    @cached_property
    def _with_followers(self) -> list[Sample]:
        return sorted((sample for sample in self.samples if sample.jobs), key=_age)

    def next_age_s(self, after_s: float) -> float:
        """The next age at which one has been followed."""
        n = bisect(self._with_followers, after_s, key=_age)
        return self._with_followers[n].age_s if n < len(self._with_followers) else math.inf

    def odds(self, from_s: float, to_s: float, boots_s: dict[str, float]) -> Mapping[str, Odds]:
        """By pool, the jobs that follow within its boot time, on average between two ages."""
        ages_s, step_s = self._ages_s, to_s - from_s
        first, last = bisect(ages_s, from_s), bisect(ages_s, to_s)
        # The time at risk counts one more job than was seen, so that no chance comes to 1.
        open_s = step_s * (len(ages_s) - last + 1) + sum(ages_s[first:last])
        open_s -= from_s * (last - first)
        odds: dict[str, dict[int, float]] = {}
        horizon_s = to_s + max(boots_s.values(), default=0)
        first, last = (
            bisect(self._with_followers, age_s, key=_age) for age_s in (from_s, horizon_s)
        )
        for sample in self._with_followers[first:last]:
            until_s = min(sample.age_s, to_s)
            for pool, jobs in sample.jobs.items():
                if (due_s := until_s - max(from_s, sample.age_s - boots_s.get(pool, 0))) > 0:
                    sizes = odds.setdefault(pool, {})
                    sizes[jobs] = sizes.get(jobs, 0) + due_s / open_s
        return odds


class Seen(Struct, eq=False, gc=False):
    """A job of a run that has yet to go quiet."""

    id: int
    run_id: int
    kind: Kind
    pool: str  # "" if it has none
    queued_at: float
    started_at: float | None = None
    ended_at: float | None = None
    notice_s: float = 0  # how long its run had been open when it came
    passed: tuple[str, ...] = ()  # the pools that it has been in
    followed: bool = False
    heard_late: bool = False  # of its end, so its run's times are those of an outage
    feeds: tuple[str, ...] = ()  # the pools that expect a wave from it


class _Run(Struct):
    began_at: float
    jobs: list[Seen] = []
    open: int = 0  # how many of `jobs` are not over, or ended within GRACE_S


class JobModels:
    """Learns a model for each kind of job, and keeps the waves that open jobs may bring."""

    def __init__(
        self,
        models: Iterable[JobModel],
        boots_s: dict[str, float],
        invalidate: Callable[[Iterable[str]], None],
    ) -> None:
        self.models = {model.kind: model for model in models}  # the least recently used first
        self.jobs: dict[int, Seen] = {}
        self._waves: dict[str, dict[int, Odds]] = {}  # by pool, what each open job may bring it
        self._boots_s = boots_s  # by pool: how far to look ahead for it
        self._invalidate = invalidate  # is told of pools whose waves have changed
        self._runs: dict[int, _Run] = {}
        self._due: list[tuple[float, int, Seen]] = []
        self._order = count()

    @property
    def wake_at(self) -> float:
        return self._due[0][0] if self._due else math.inf

    def waves_for(self, pool: str) -> Collection[Odds]:
        return self._waves.get(pool, {}).values()

    def watch(self, job: Seen) -> None:
        run = self._runs.setdefault(job.run_id, _Run(job.queued_at))
        job.notice_s = job.queued_at - run.began_at
        for earlier in run.jobs:
            if not _could_follow(job, earlier):
                break
            model = None if earlier.followed else self.models.get(earlier.kind)
            if model and job.kind.name in model.names:
                earlier.followed = True
                self._expect(earlier, {})
        if len(run.jobs) < MAX_RUN_JOBS:
            run.jobs.append(job)
        run.open += 1
        self.jobs[job.id] = job
        if job.kind in self.models:
            self._look(job, job.queued_at)

    def ended(self, job: Seen, now: float, *, fruitless: bool) -> None:
        """A job that failed or was cancelled is `fruitless`: what needs it will not run."""
        job.ended_at = now
        if fruitless:
            job.followed = True
            self._expect(job, {})
        self._schedule(job, now + GRACE_S)

    def advance(self, now: float) -> None:
        while self.wake_at <= now:
            job = heappop(self._due)[2]
            if self.jobs.get(job.id) is not job:
                continue
            if job.ended_at is not None and now >= job.ended_at + GRACE_S:
                self._close(job)
            elif not job.followed:
                self._look(job, now)

    def _look(self, job: Seen, now: float) -> None:
        model, age_s = self.models.get(job.kind) or JobModel(job.kind), self._age_s(job, now)
        step_s = max(_STEP_S, age_s * _STEP, len(self._due) / _LOOKS_A_SECOND)
        self._expect(job, model.odds(age_s, age_s + step_s, self._boots_s))
        quiet_s = model.next_age_s(age_s) - age_s - max(self._boots_s.values(), default=0)
        if quiet_s < math.inf:
            self._schedule(job, now + max(step_s, quiet_s))

    def _age_s(self, job: Seen, now: float) -> float:
        """Since it was queued, but a wait of more than a boot does not count."""
        waited_s = min(now, job.started_at or now) - job.queued_at
        return now - job.queued_at - max(0, waited_s - self._boots_s.get(job.pool, _USUAL_WAIT_S))

    def _expect(self, job: Seen, odds: Mapping[str, Odds]) -> None:
        for pool in job.feeds:
            del self._waves[pool][job.id]
        for pool, wave in odds.items():
            self._waves.setdefault(pool, {})[job.id] = wave
        self._invalidate((*job.feeds, *odds))
        job.feeds = tuple(odds)

    def _schedule(self, job: Seen, at: float) -> None:
        heappush(self._due, (at, next(self._order), job))

    def _close(self, job: Seen) -> None:
        del self.jobs[job.id]
        self._expect(job, {})
        run = self._runs[job.run_id]
        run.open -= 1
        if not run.open:
            del self._runs[job.run_id]
            if not any(each.heard_late for each in run.jobs):
                for earlier, followers in _followers_by_job(run.jobs).items():
                    self._learn(earlier, followers)

    def _learn(self, job: Seen, followers: list[Seen]) -> None:
        pools = Counter(other.pool for other in followers if other.pool in self._boots_s)
        if not (pools or job.kind in self.models):
            return
        model = self.models.pop(job.kind, JobModel(job.kind))
        at = followers[0].queued_at if followers else _end(job) + GRACE_S
        sample = Sample(round(self._age_s(job, at), 1), dict(pools))
        samples = [*model.samples, sample][-MAX_SAMPLES:]
        names = dict.fromkeys([*(other.kind.name for other in followers), *model.names])
        if any(sample.jobs for sample in samples):
            self.models[job.kind] = JobModel(job.kind, samples, list(names)[:MAX_NAMES])
        if len(self.models) > MAX_KINDS:
            del self.models[next(iter(self.models))]


def _could_follow(job: Seen, earlier: Seen) -> bool:
    return job.queued_at > earlier.queued_at + TOGETHER_S


def _end(job: Seen) -> float:
    return job.ended_at or math.inf


def _followers_by_job(jobs: list[Seen]) -> dict[Seen, list[Seen]]:
    """Each of a quiet run's jobs, with those that followed it. Events come in any order."""
    followers: dict[Seen, list[Seen]] = {job: [] for job in jobs}
    for job in jobs:
        at = job.queued_at
        earlier = (other for other in jobs if _could_follow(job, other))
        near = (other for other in earlier if -GRACE_S <= _end(other) - at < _LATE_EVENT_S)
        if nearest := min(near, key=lambda other: abs(_end(other) - at), default=None):
            followers[nearest].append(job)
    return followers
