"""How likely a spare must be to be needed, for jobs to wait `target_wait` on average.

One **bar** for all hours spends idle time where it saves the most waiting. To set it, each job is
noted with the chance that had been given it when its machine would have had to launch. The bar
goes where the share of jobs below it would make the target, if each cost as much waiting as such
**misses** have. How far the waits have strayed from the target then corrects that share.
"""

import math
from bisect import bisect
from itertools import accumulate

from msgspec import Struct, field

from hostler.core.forecast.odds import NEGLIGIBLE

_LOWEST, _STEP, _BINS = math.log(NEGLIGIBLE), 0.25, 96  # in log-odds
_FADES = 1 - 1 / 1000  # each burst
_DOUBT = 10  # bursts that waited just the target, counted beside the real ones
_MOST_OFF = 0.18  # of the target; more is forgiven, or a bad week would be paid for all month
_LEAST_SHARE = 0.1  # of the foreseen jobs that may wait, however far off the waits are
_CURABLE_BOOTS, _CURABLE_S = 2, 10  # a longer wait than these together was for a limit


class Aim(Struct):
    """All the counts fade."""

    foreseen: list[float] = field(default_factory=lambda: [0.0] * _BINS)  # jobs, by their chance
    missed: float = 0  # jobs whose chance was under the bar
    held: float = 0  # jobs whose wait no spare would have cured
    started: float = 0  # the others
    waited_s: float = 0  # by those, in all
    allowed_s: float = 0  # by their targets
    over_s: float = 0  # how far beyond that they waited, less what is forgiven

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

    def fade(self) -> None:
        self.foreseen = [count * _FADES for count in self.foreseen]
        self.missed *= _FADES
        self.held *= _FADES
        self.started *= _FADES
        self.waited_s *= _FADES
        self.allowed_s *= _FADES
        self.over_s *= _FADES

    def steer(self, target_s: float, boot_s: float, burst_size: float) -> float:
        """Return the bar."""
        doubt = _DOUBT * max(1, burst_size)
        miss_s = (self.waited_s + doubt * boot_s) / (self.missed + doubt)
        basis_s = self.allowed_s + doubt * target_s
        off = max(-_MOST_OFF, min(self.over_s / basis_s, _MOST_OFF))
        self.over_s = off * basis_s
        # Gentle near the target, since a bar that wanders wastes time.

        correction = math.exp(-0.15 * math.sinh(20 * off))
        share, total = target_s / miss_s, sum(self.foreseen)
        may_wait = share * correction * total
        # No bar would have caught those that were given no chance, so none goes down for them.

        unforeseen = self.foreseen[0]
        may_wait = max(may_wait, unforeseen + _LEAST_SHARE * share * (total - unforeseen))
        below = list(accumulate(self.foreseen, initial=0))
        if target_s >= boot_s or (n := bisect(below, may_wait) - 1) == _BINS:
            return 1
        return 1 / (1 + math.exp(-_LOWEST - _STEP * (n + (may_wait - below[n]) / self.foreseen[n])))
