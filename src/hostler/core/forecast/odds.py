"""From what may come, the chance that each further spare will be needed."""

import math
from collections.abc import Collection, Mapping
from itertools import accumulate
from operator import add

NEGLIGIBLE = 1e-6
MAX_SPARES = 2000
_EXACT_WAVES = 12  # the rest are many, so they count as their average

Odds = Mapping[int, float]  # by a number of jobs above 0, how likely it is


def of_bursts(bursts: float, sizes: Odds, down_to: float) -> list[float]:
    """Panjer's recursion for a compound Poisson distribution.

    Return the chances of exactly 0, 1, 2... jobs, from so many independent bursts on average.
    """
    chances = [math.exp(-bursts * sum(sizes.values()))]
    weights = [(size, bursts * size * share) for size, share in sizes.items()]
    left = 1 - chances[0]
    while left > down_to and (n := len(chances)) <= MAX_SPARES:
        chances.append(sum([weight * chances[-size] for size, weight in weights if size <= n]) / n)
        left -= chances[n]
    return chances


def at_least(chances: list[float], waves: Collection[Odds]) -> list[float]:
    """The chances of at least 1, 2, 3... jobs, with waves that each come once or not at all."""
    ranked = sorted(waves, key=expected, reverse=True) if len(waves) > _EXACT_WAVES else [*waves]
    for wave in ranked[:_EXACT_WAVES]:
        chances = _convolve(chances, wave)
    sure = [1.0] * round(sum(map(expected, ranked[_EXACT_WAVES:])))
    return (sure + list(accumulate(chances[:0:-1]))[::-1])[:MAX_SPARES]


def expected(odds: Odds) -> float:
    return sum(size * chance for size, chance in odds.items())


def _convolve(chances: list[float], wave: Odds) -> list[float]:
    total = [0.0] * (len(chances) + max(wave))
    for size, odds in ((0, 1 - sum(wave.values())), *wave.items()):
        end = size + len(chances)
        total[size:end] = map(add, total[size:end], [odds * chance for chance in chances])
    while total[-1] < NEGLIGIBLE and len(total) > 1:
        total.pop()
    return total
