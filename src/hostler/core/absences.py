"""The times at which nobody listened: Hostler was stopped, frozen, starved or suspended.

A deadline that blames a machine or a job counts none of that time.
"""

import math

from msgspec import Struct

LOOK_EVERY_S = 1
# A gap that is shorter than this cannot use up the shortest wait for a heartbeat.
STALL_S = 4
MAX_SPANS = 50


class Absences(Struct, frozen=True):
    spans: tuple[tuple[float, float], ...] = ()  # from and until, the oldest first
    # Earlier times in the records are by another process's clock, and of its absences nothing is
    # known. So they are never the reason to end a job.
    timed_since: float = -math.inf

    @property
    def returned_at(self) -> float:
        return self.spans[-1][1] if self.spans else -math.inf

    def due_at(self, since: float, wait_s: float) -> float:
        """When we will have listened for `wait_s`, counting from `since`."""
        due_at = since + wait_s
        for start, end in self.spans:
            if since < end and start < due_at:
                due_at += end - max(start, since)
        return due_at

    def first_after(self, moment: float) -> float | None:
        """When we first were not listening, from `moment` on."""
        return next((max(start, moment) for start, end in self.spans if moment < end), None)

    def cover(self, moment: float) -> bool:
        return any(start < moment < end for start, end in self.spans)


NEVER_AWAY = Absences()


class Presence:
    """Finds absences, as gaps between looks at the clock. It lasts from one term to the next."""

    def __init__(self) -> None:
        self.absences = NEVER_AWAY
        self._seen_at = -math.inf

    def resume(self, now: float, last_stored: float) -> None:
        """Begin a term. Whoever led before was still there at the last time that it stored."""
        if not 0 <= now - self._seen_at <= STALL_S:
            left_at = min(max(self._seen_at, last_stored), now)
            self.absences = Absences(((left_at, now),), timed_since=now)
        self._seen_at = now

    def look(self, now: float) -> Absences:
        """Call it every `LOOK_EVERY_S`, and before any judgement."""
        seen_at, self._seen_at = self._seen_at, now
        if now - seen_at > STALL_S and seen_at > -math.inf:
            spans = [*self.absences.spans, (seen_at, now)]
            if len(spans) > MAX_SPANS:  # Joining the two oldest errs on the side of patience.
                spans[:2] = [(spans[0][0], spans[1][1])]
            self.absences = Absences(tuple(spans), self.absences.timed_since)
        return self.absences
