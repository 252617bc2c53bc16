"""How often bursts of jobs come to a pool, and how big they are.

The rate is a mixture of six estimators. Each burst adds to an estimator's weight, its `trust`, as
far as it predicted that burst. So a pool that runs by the clock and one that runs by chance each
get the mixture that suits them.
"""

import math
from collections.abc import Sequence
from operator import mul

from msgspec import Struct, field

from hostler.core.forecast.gaps import Gaps
from hostler.core.forecast.odds import MAX_SPARES
from hostler.core.model.schedules import DAY_S

_QUARTER_S, HOUR_S = 900, 3600
# Two estimators are exponential moving averages of the rate. Two are the usual week, scaled by such
# an average. Two find what runs on a timetable: this quarter of an hour on other days, and `gaps`.
_PLAIN_S, _WEEKLY_S = (600, HOUR_S), (6 * HOUR_S, 7 * DAY_S)
_SPANS_S = _PLAIN_S + _WEEKLY_S
_FIRST_TRUST = (2, 2, 2, 4, 0.5, 0.5)
_LEAST_WATCHED_S = 600  # or the first burst of all would look like a flood
_OUTAGE_S = 900  # a longer time unwatched says nothing of demand
_WEEKS_DECAY = math.exp(-1 / 56)  # each day
_TRUST_DECAY, _SIZES_DECAY = 1 - 1 / 1000, 1 - 1 / 400  # each burst
_PRIOR_BURSTS = 6  # The prior: this many bursts say that an hour is like any other.
_TOO_RARE = 0.001
_OUTSIZED = 2  # times the mean size
_REFRESH_S = 60, 600  # the soonest and the latest; the longer the quiet, the less changes


def _gaussian(width: float, period: int) -> list[float]:
    return [math.exp(-0.5 * (min(n, period - n) / width) ** 2) for n in range(period)]


_NEAR_IN_DAY, _NEAR_IN_WEEK = _gaussian(1.5, 24), _gaussian(8, 168)


class Rhythm(Struct, dict=True):
    """Hours count from the epoch, so they are in UTC. All the counts decay exponentially."""

    at: float
    lately: list[float] = field(default_factory=lambda: [0.0] * len(_SPANS_S))  # bursts
    lately_s: list[float] = field(default_factory=lambda: [0.0] * len(_SPANS_S))  # in this long
    by_hour: list[float] = field(default_factory=lambda: [0.0] * 168)  # bursts
    by_hour_s: list[float] = field(default_factory=lambda: [0.0] * 168)  # in this long
    by_quarter: list[float] = field(default_factory=lambda: [0.0] * 96)
    gaps: Gaps = field(default_factory=Gaps)
    quiet_s: float = 0  # since the last burst
    trust: list[float] = field(default_factory=lambda: list(_FIRST_TRUST))
    bursts: float = 0
    reached: list[float] = []  # how many of `bursts` had at least 1, 2, 3... jobs

    def __post_init__(self) -> None:
        self.busyness = self._busyness()  # of this hour of the week, where the average is 1

    def advance(self, now: float) -> None:
        passed_s = max(0, now - self.at)  # a clock that was set back loses nothing
        self.quiet_s += passed_s
        watched_s = min(passed_s, _OUTAGE_S)
        for n, span_s in enumerate(_SPANS_S):
            weight = self.busyness if span_s in _WEEKLY_S else 1
            self.lately[n] *= (left := math.exp(-passed_s / span_s))
            self.lately_s[n] *= left
            self.lately_s[n] += weight * span_s * -math.expm1(-watched_s / span_s)
        self.by_hour_s[_hour(self.at)] += watched_s
        before, self.at = self.at, now
        if now // DAY_S != before // DAY_S:
            for counts in (self.by_hour, self.by_hour_s, self.by_quarter):
                counts[:] = [count * _WEEKS_DECAY for count in counts]
        if now // HOUR_S != before // HOUR_S:
            self.busyness = self._busyness()

    def rate(self, ahead_s: float = 0) -> float:
        """Bursts a second."""
        return sum(map(mul, self.trust, self._estimates(ahead_s))) / sum(self.trust)

    def holds_until(self, ahead_s: float) -> float:
        """When to ask for the `rate` again, if no burst has come."""
        next_quarter = ((self.at + ahead_s) // _QUARTER_S + 1) * _QUARTER_S
        return min(self.at + self._refresh_s, next_quarter - ahead_s + 1e-3)

    @property
    def _refresh_s(self) -> float:
        soonest_s, latest_s = _REFRESH_S
        return max(soonest_s, min(self.quiet_s / 8, latest_s))

    def sizes(self) -> dict[int, float]:
        """By number of jobs, the share of bursts that have it."""
        # One outsized burst is no reason to keep that many machines. A second is.
        usual = math.ceil(_OUTSIZED * self.mean_size)
        reached = self.reached[:usual] + [max(0, min(n, 2 * n - 2)) for n in self.reached[usual:]]
        steps = zip(reached, [*reached[1:], 0], strict=False)
        shares = {n: (these - more) / self.bursts for n, (these, more) in enumerate(steps, 1)}
        return {size: share for size, share in shares.items() if share > _TOO_RARE}

    @property
    def mean_size(self) -> float:
        return sum(self.reached) / self.bursts if self.bursts else 0

    def note_burst(self) -> None:
        credit = list(map(mul, self.trust, self._estimates(0)))
        if total := sum(credit):
            self.trust = [
                (trust - first) * _TRUST_DECAY + first + share / total
                for trust, first, share in zip(self.trust, _FIRST_TRUST, credit, strict=True)
            ]
        if self.bursts:
            self.gaps.note(self.quiet_s)
        self.quiet_s = 0
        self.lately = [count + 1 for count in self.lately]
        self.by_hour[_hour(self.at)] += 1
        self.by_quarter[_quarter(self.at)] += 1
        self.bursts = self.bursts * _SIZES_DECAY + 1
        self.reached = [
            left for count in self.reached if (left := count * _SIZES_DECAY) > _TOO_RARE
        ]

    def note_job(self, position: int, weight: float) -> None:
        """A burst has its job number `position`, counting from 0."""
        if position < MAX_SPARES:
            self.reached += [0.0] * (position + 1 - len(self.reached))
            self.reached[position] += weight

    def _estimates(self, ahead_s: float) -> list[float]:
        rates = [
            count / max(seconds, _LEAST_WATCHED_S) * (self.busyness if span_s in _WEEKLY_S else 1)
            for count, seconds, span_s in zip(self.lately, self.lately_s, _SPANS_S, strict=True)
        ]
        quarter = _quarter(self.at + ahead_s)
        watched_s = sum(self.by_hour_s[quarter // 4 :: 24]) / 4
        until_s = self.quiet_s + (ahead_s and ahead_s + self._refresh_s)
        return [
            *rates,
            self.by_quarter[quarter] / (watched_s + _LEAST_WATCHED_S),
            self.gaps.rate(self.quiet_s, until_s, usual=rates[-1]),
        ]

    def _busyness(self) -> float:
        """The hour of the day is learned first, and the day of the week as a correction to it."""
        if not (watched_s := sum(self.by_hour_s)):
            return 1
        mean = sum(self.by_hour) / watched_s
        seen = [sum(self.by_hour[hour::24]) for hour in range(24)]
        even = [sum(self.by_hour_s[hour::24]) * mean for hour in range(24)]
        daily = [_excess(seen, even, _NEAR_IN_DAY, hour) for hour in range(24)]
        usual = [seconds * mean * daily[n % 24] for n, seconds in enumerate(self.by_hour_s)]
        hour = _hour(self.at)
        return daily[hour % 24] * _excess(self.by_hour, usual, _NEAR_IN_WEEK, hour)


def _excess(seen: Sequence[float], due: Sequence[float], near: list[float], hour: int) -> float:
    """How many times more bursts have come around an hour than were due."""
    weights = near[-hour:] + near[:-hour]
    return float(
        (sum(map(mul, weights, seen)) + _PRIOR_BURSTS)
        / (sum(map(mul, weights, due)) + _PRIOR_BURSTS)
    )


def _hour(at: float) -> int:
    return int(at // HOUR_S) % 168


def _quarter(at: float) -> int:
    return int(at // _QUARTER_S) % 96
