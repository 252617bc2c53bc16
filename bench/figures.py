import math
from typing import NamedTuple


class Skipped(Exception):
    """A benchmark lacks something, which the message names."""


class Figure(NamedTuple):
    what: str
    value: float
    unit: str = ""
    at_most: float = math.inf
    at_least: float = -math.inf

    @property
    def missed(self):
        return not self.at_least <= self.value <= self.at_most

    def __str__(self):
        line = f"{self.what:<48}{round(self.value, 2):>9g} {self.unit:<3}"
        bounds = [f"{bound:g}" for bound in (self.at_least, self.at_most) if math.isfinite(bound)]
        if not bounds:
            return line.rstrip()
        return f"{line} target {' to '.join(bounds)}: {'MISSED' if self.missed else 'met'}"
