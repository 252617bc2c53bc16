"""How likely a spare must be to be needed, for jobs to wait `target_wait` on average.

One threshold for all hours spends idle time where it saves the most waiting. It is a quantile with
feedback. A histogram holds, for each job, the chance that the forecast gave it when its machine
would have had to launch. A job below the threshold is a miss, and waits for a boot. The threshold
goes where the share of misses would just make the target, and the error of the real waits then
corrects that share.
"""

import math
from bisect import bisect
from itertools import accumulate

from msgspec import Struct, field

from hostler.core.forecast.odds import NEGLIGIBLE

_LOWEST, _STEP, _BINS = math.log(NEGLIGIBLE), 0.25, 96  # in log-odds
_DECAY = 1 - 1 / 1000  # each burst
_PRIOR_BURSTS = 10  # The prior: this many bursts are taken to have waited just the target.
# Anti-windup: the error is clamped to this part of the target, or a bad week would cost all month.
_MOST_OFF = 0.18
_LEAST_SHARE = 0.1  # of the foreseen jobs that may wait, however far off the waits are
_CURABLE_BOOTS, _CURABLE_S = 2, 10  # a longer wait than these together was for a limit


class ThresholdTuner(Struct):
    """All the counts decay exponentially."""

    foreseen: list[float] = field(default_factory=lambda: [0.0] * _BINS)  # jobs, by their chance
    missed: float = 0  # jobs whose chance was under the threshold
    held: float = 0  # jobs whose wait no spare would have cured
    started: float = 0  # all other jobs
    waited_s: float = 0  # the sum of the `started` jobs' waits
    allowed_s: float = 0  # the sum of their targets
    over_s: float = 0  # how far their waits exceed their targets, clamped by _MOST_OFF

    def note_chance(self, chance: float) -> None:
        odds = max(chance, NEGLIGIBLE) / max(1 - chance, NEGLIGIBLE)
        self.foreseen[min(int((math.log(odds) - _LOWEST) / _STEP), _BINS - 1)] += 1

    def note_wait(self, wait_s: float, target_s: float, boot_s: float) -> None:
        if wait_s > _CURABLE_BOOTS * boot_s + _CURABLE_S:
            self.held += 1
            return
        self.started += 1
        self.waited_s += wait_s
        self.allowed_s += target_s
        if target_s < boot_s:  # or no spare was needed, and the time to spare is no credit
            self.over_s += wait_s - target_s

    def decay(self) -> None:
        self.foreseen = [count * _DECAY for count in self.foreseen]
        self.missed *= _DECAY
        self.held *= _DECAY
        self.started *= _DECAY
        self.waited_s *= _DECAY
        self.allowed_s *= _DECAY
        self.over_s *= _DECAY

    def threshold(self, target_s: float, boot_s: float, burst_size: float) -> float:
        prior = _PRIOR_BURSTS * max(1, burst_size)
        miss_s = (self.waited_s + prior * boot_s) / (self.missed + prior)
        basis_s = self.allowed_s + prior * target_s
        off = max(-_MOST_OFF, min(self.over_s / basis_s, _MOST_OFF))
        self.over_s = off * basis_s
        # The correction is gentle near the target, since a threshold that wanders wastes time.
        correction = math.exp(-0.15 * math.sinh(20 * off))
        share, total = target_s / miss_s, sum(self.foreseen)
        may_wait = share * correction * total
        # No threshold would catch the jobs that were given no chance, so they do not lower it.
        unforeseen = self.foreseen[0]
        may_wait = max(may_wait, unforeseen + _LEAST_SHARE * share * (total - unforeseen))
        below = list(accumulate(self.foreseen, initial=0))
        if target_s >= boot_s or (n := bisect(below, may_wait) - 1) == _BINS:
            return 1
        return 1 / (1 + math.exp(-_LOWEST - _STEP * (n + (may_wait - below[n]) / self.foreseen[n])))
