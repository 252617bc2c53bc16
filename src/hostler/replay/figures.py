"""What a trial came to, as `hostler replay --json` prints it."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from hostler.core.model.pools import Pool
from hostler.core.percentiles import percentile
from hostler.replay.model import Outcome, Replayed
from hostler.replay.trials import Trial

MAX_LABEL_SETS = 10

# What the model leaves out: the key, whether a pool uses it, and what happens instead.
_LEFT_OUT: tuple[tuple[str, Callable[[Pool], object], str], ...] = (
    ("reuse", lambda pool: pool.reuse, "each machine runs one job"),
    (
        "standby",
        lambda pool: pool.keeps_standbys,
        "every machine takes the whole boot, and disks cost nothing",
    ),
    ("daily_budget", lambda pool: pool.daily_budget is not None, "spending has no limit"),
    (
        "providers",
        lambda pool: len(pool.providers) > 1,
        "the first has room for every machine, at its price",
    ),
    ("repositories", lambda pool: pool.repositories, "jobs are matched by their labels alone"),
)


class Figures(Struct, kw_only=True):
    name: str
    jobs: int  # that ran
    unserved: int
    mean_wait_s: float | None
    median_wait_s: float | None
    p95_wait_s: float | None
    job_hours: float
    boot_hours: float
    idle_hours: float
    machine_hours: float  # the sum of those three
    cost: float | None
    unpriced_hours: float  # machine hours that the cost leaves out


class LabelSet(Struct):
    labels: tuple[str, ...]
    jobs: int


class NotModelled(Struct):
    key: str  # of the configuration
    pools: list[str]  # that use it
    instead: str  # what the replay takes to happen


class Result(Figures, kw_only=True):
    config: str | None
    warm: int | None
    target_wait_s: float | None
    pools: list[Figures]
    unmatched: int
    unmatched_labels: list[LabelSet]  # the commonest
    not_modelled: list[NotModelled]


def results(trials: Sequence[Trial], replays: Sequence[Replayed]) -> list[Result]:
    several_files = len({trial.source for trial in trials}) > 1
    return [
        _result(trial, replayed, with_source=several_files or not trial.setting)
        for trial, replayed in zip(trials, replays, strict=True)
    ]


def _result(trial: Trial, replayed: Replayed, *, with_source: bool) -> Result:
    name = ", ".join(filter(None, [trial.source if with_source else "", trial.setting]))
    label_sets = Counter(tuple(sorted(job.labels)) for job in replayed.unmatched)
    return Result(
        name=name or "warm 0",
        **_totals(replayed.pools),
        config=trial.source or None,
        warm=trial.warm,
        target_wait_s=trial.target_wait_s,
        pools=[Figures(name=outcome.pool, **_totals([outcome])) for outcome in replayed.pools],
        unmatched=len(replayed.unmatched),
        unmatched_labels=[LabelSet(*each) for each in label_sets.most_common(MAX_LABEL_SETS)],
        not_modelled=[
            NotModelled(key, names, instead)
            for key, uses, instead in _LEFT_OUT
            if (names := [pool.name for pool in trial.pools if uses(pool)])
        ],
    )


def _totals(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    waits = sorted(wait for outcome in outcomes for wait in outcome.waits)
    costs = [outcome.cost for outcome in outcomes if outcome.cost is not None]
    return {
        "jobs": len(waits),
        "unserved": sum(outcome.unserved for outcome in outcomes),
        "mean_wait_s": statistics.fmean(waits) if waits else None,
        "median_wait_s": statistics.median(waits) if waits else None,
        "p95_wait_s": percentile(waits, 0.95) if waits else None,
        "job_hours": sum(outcome.job_s for outcome in outcomes) / 3600,
        "boot_hours": sum(outcome.boot_s for outcome in outcomes) / 3600,
        "idle_hours": sum(outcome.idle_s for outcome in outcomes) / 3600,
        "machine_hours": sum(outcome.machine_s for outcome in outcomes) / 3600,
        "cost": sum(costs) if costs else None,
        "unpriced_hours": sum(each.machine_s for each in outcomes if each.cost is None) / 3600,
    }
