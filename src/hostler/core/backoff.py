"""Capped exponential back-off: the one formula for waiting longer after each failure."""

from collections.abc import Iterator
from itertools import count

from msgspec import Struct

_MAX_DOUBLINGS = 30  # This is past every cap, and keeps a long outage from overflowing a float.


class Exponential(Struct, frozen=True):
    """Callers that could fail in step with one another add their own jitter."""

    first_s: float
    longest_s: float

    def delay_s(self, failures: int) -> float:
        """Return the wait after so many failures in a row, counting from 1."""
        return min(self.first_s * (1 << min(failures - 1, _MAX_DOUBLINGS)), self.longest_s)

    def delays(self) -> Iterator[float]:
        """Yield the wait after each failure in turn, without end."""
        return map(self.delay_s, count(1))
