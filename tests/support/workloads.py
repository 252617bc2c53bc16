"""Made-up traces, each with one trait that a forecast could trip over. A seed fixes every job."""

import itertools
import math
from random import Random

from hostler.core.model.jobs import PastJob
from hostler.core.model.pools import Limits, Pool
from hostler.core.model.schedules import DAY_S
from hostler.core.model.scope import Scope

HOUR_S = 3600
MONDAY = 1_767_571_200  # 2026-01-05, at midnight UTC


def pool(name="linux", idle_timeout_s=0, **fields):
    """With no cap, unless `max` is given."""
    limits = Limits(idle_timeout_s=idle_timeout_s, max_age_s=math.inf)
    fields = {"labels": (name,), "max": 1_000_000} | fields
    fields.setdefault("providers", ("agents",))
    return Pool(name=name, scopes=(Scope("acme"),), limits=limits, **fields)


class Workload:
    def __init__(self, days, seed=1):
        self.jobs = []
        self.random = Random(seed)
        self.end = MONDAY + days * DAY_S
        self._ids = itertools.count(1)

    def by_chance(self, an_hour, share=lambda at: 1):
        """The times of a Poisson process, of which `share` keeps some."""
        at = MONDAY
        while (at := at + self.random.expovariate(an_hour / HOUR_S)) < self.end:
            if self.random.random() < share(at):
                yield at

    def run(self, at, *stages, spread=0.5):
        """Each stage is a number of jobs and their usual length, and needs all of the last."""
        run_id = next(self._ids)
        for stage, (count, usual_s) in enumerate(stages):
            lengths = [usual_s * self.random.lognormvariate(0, spread) for _ in range(count)]
            self.jobs += [
                PastJob(
                    id=next(self._ids),
                    run_id=run_id,
                    name=f"stage {stage} ({n})",
                    queued_at=at + self.random.random(),
                    duration_s=length_s,
                )
                for n, length_s in enumerate(lengths)
            ]
            at += 20 + max(lengths) + 2  # with a wait for a runner, and GitHub's own delay


def trickle(days=28, seed=1):
    """One job an hour, by chance."""
    work = Workload(days, seed)
    for at in work.by_chance(1):
        work.run(at, (1, 300))
    return work.jobs


def stream(days=1, seed=1):
    """Ten short jobs a minute, by chance."""
    work = Workload(days, seed)
    for at in work.by_chance(600):
        work.run(at, (1, 20))
    return work.jobs


def timetable(days=14, seed=1):
    """Eight jobs a little after each hour."""
    work = Workload(days, seed)
    for at in range(MONDAY, work.end, HOUR_S):
        work.run(at + work.random.uniform(0, 120), (8, 300))
    return work.jobs


def interval(days=3, seed=1):
    """Five jobs every 17 minutes."""
    work = Workload(days, seed)
    for at in range(MONDAY, work.end, 17 * 60):
        work.run(at, (5, 200))
    return work.jobs


def pipeline(days=7, seed=1):
    """A build, then six tests, then a release."""
    work = Workload(days, seed)
    for at in work.by_chance(3):
        work.run(at, (1, 400), (6, 200), (1, 30), spread=0.05)
    return work.jobs


def office(days=14, seed=1):
    """Runs of one to ten jobs, nearly all on weekdays from nine to six."""

    def share(at):
        day, hour = divmod((at - MONDAY) // HOUR_S % 168, 24)
        return 1 if day < 5 and 9 <= hour < 18 else 0.02

    work = Workload(days, seed)
    for at in work.by_chance(12, share):
        work.run(at, (work.random.randint(1, 10), 300))
    return work.jobs


def matrices(days=14, seed=1):
    """Lone jobs, and a few times a day a matrix of sixty."""
    work = Workload(days, seed)
    for at in work.by_chance(4):
        work.run(at, (60 if work.random.random() < 0.03 else 1, 300))
    return work.jobs


def heavy_tail(days=4, seed=1):
    """Runs by chance, with sizes from a Pareto distribution: there is nothing to foresee."""
    work = Workload(days, seed)
    for at in work.by_chance(8):
        work.run(at, (min(int(work.random.paretovariate(1.1)), 200), 300))
    return work.jobs


def growth(days=14, seed=1):
    """Runs of three jobs, which become ten times as frequent half way."""
    work = Workload(days, seed)
    for at in work.by_chance(10, lambda at: 1 if at > (MONDAY + work.end) / 2 else 0.1):
        work.run(at, (3, 300))
    return work.jobs


ALL = trickle, stream, timetable, interval, pipeline, office, growth, matrices, heavy_tail
