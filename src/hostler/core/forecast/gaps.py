"""The hazard rate of a burst, by the time since the last. It finds work that has a fixed period."""

import math
from bisect import bisect
from itertools import pairwise

from msgspec import Struct, field

_EDGES_S = [0, *(30 * 1.07**n for n in range(127))]  # up to about two days
_DECAY = 1 - 1 / 1000  # each burst


class Gaps(Struct):
    """By the length of the quiet so far. Both counts decay exponentially."""

    ended: list[float] = field(default_factory=lambda: [0.0] * len(_EDGES_S))  # by a burst
    lasted_s: list[float] = field(default_factory=lambda: [0.0] * len(_EDGES_S))

    def note(self, gap_s: float) -> None:
        self.ended = [count * _DECAY for count in self.ended]
        self.ended[_bin(gap_s)] += 1
        self.lasted_s = [
            seconds * _DECAY + (0 if gap_s <= low_s else min(gap_s, high_s) - low_s)
            for seconds, (low_s, high_s) in zip(
                self.lasted_s, pairwise([*_EDGES_S, math.inf]), strict=True
            )
        ]

    def rate(self, from_s: float, to_s: float, usual: float) -> float:
        """Bursts a second, between two lengths of quiet. With no evidence it is the `usual`."""
        bins = slice(_bin(from_s), _bin(to_s) + 1)
        return usual * (sum(self.ended[bins]) + 1) / (sum(self.lasted_s[bins]) * usual + 1)


def _bin(gap_s: float) -> int:
    return max(0, bisect(_EDGES_S, gap_s) - 1)
