"""Deciding by the time, and knowing when to decide again."""

import math


class Timer:
    """Answers "is it time yet?", and remembers the earliest moment that had not come."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.wake_at = math.inf

    def reached(self, moment: float) -> bool:
        """Say whether `moment` has come. If not, the question will be asked again by then."""
        if self.now < moment < self.wake_at:
            self.wake_at = moment
        return moment <= self.now

    def set_alarm(self, moment: float) -> None:
        """Ask to decide again by `moment`, unless it has passed."""
        if self.now < moment < self.wake_at:
            self.wake_at = moment


def spoken(seconds: float) -> str:
    """A length of time in its two largest units, as the configuration spells them: "1h30m"."""
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
