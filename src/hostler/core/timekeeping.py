"""Hostler's own time: seconds since the epoch, counted so that no step of a clock moves them.

It is set at the start, and then only counts the seconds that pass. There are two witnesses of what
it should be, the host's wall clock and GitHub's `Date` header, and neither moves it alone:

    GitHub's date                    The wall clock        Result
    -------------------------------  --------------------  ----------------------------------
    has not been heard                                     it stays, never behind the store
    agrees                                                 it is confirmed
    differs, when first heard                              it is set at once
    differs later                    agrees with our time  it stays
    differs later, for half a minute differs too           it is set
"""

import math
from collections.abc import Callable

from hostler.core.timer import spoken

# The header has whole seconds, and takes a moment to arrive.
AGREE_WITHIN_S = 5
OUTVOTED_FOR_S = 30
WORTH_TELLING_S = 60
# A wall clock that is this far past the store's last record is not believed without GitHub.
LONGEST_LEAP_S = 30 * 86400


class SteadyClock:
    """Call it for the time. `elapsed` counts from any origin, and goes on during a suspend."""

    def __init__(self, wall: Callable[[], float], elapsed: Callable[[], float]) -> None:
        self._wall = wall
        self._elapsed = elapsed
        self._origin = wall() - elapsed()
        self._stored_origin = -math.inf  # as if no time had passed since the store's last record
        self._outvoted_at: float | None = None
        self.confirmed = False

    def __call__(self) -> float:
        return self._origin + self._elapsed()

    @property
    def in_doubt(self) -> bool:
        """Whether GitHub's date could change anything."""
        doubted = not self.confirmed or not self.agrees_with(self._wall())
        if not doubted:
            self._outvoted_at = None
        return doubted

    def agrees_with(self, time: float) -> bool:
        return abs(time - self()) <= AGREE_WITHIN_S

    def witness(self, github_time: float) -> bool:
        """Weigh GitHub's date. If that sets the clock, say so: every timer is then out of date."""
        if not self.in_doubt or self.agrees_with(github_time):
            self.confirmed, self._outvoted_at = True, None
            return False
        if self.confirmed:
            if self._outvoted_at is None:
                self._outvoted_at = self()
            if self() < self._outvoted_at + OUTVOTED_FOR_S:
                return False
        wall = self._wall()
        self._set(wall if abs(wall - github_time) <= AGREE_WITHIN_S else github_time)
        self.confirmed, self._outvoted_at = True, None
        return True

    def resume(self, last_stored: float) -> None:
        """Before a term begins: hear the latest time in the store, which has surely passed."""
        self._stored_origin = last_stored - self._elapsed()
        if not (self.confirmed or -AGREE_WITHIN_S <= self() - last_stored <= LONGEST_LEAP_S):
            self._set(last_stored)

    def surely_past(self) -> float:
        """A time that has come by every witness, for what cannot be undone."""
        agreed = min(self(), self._wall())
        return agreed if self.confirmed else min(agreed, self._stored_origin + self._elapsed())

    def problems(self) -> list[str]:
        ahead_s = self._wall() - self()
        if abs(ahead_s) < WORTH_TELLING_S:
            return []
        side = "ahead of" if ahead_s > 0 else "behind"
        source = "GitHub's time" if self.confirmed else "the time that Hostler has counted"
        return [
            f"This host's clock is {spoken(abs(ahead_s))} {side} {source}, which Hostler goes by. "
            "Set the clock that is wrong, and keep it set with NTP."
        ]

    def _set(self, now: float) -> None:
        self._origin = now - self._elapsed()
