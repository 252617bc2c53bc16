"""A token bucket, to foresee the ones by which EC2 throttles."""

from hostler.core.ports import Clock


class Bucket:
    def __init__(self, size: int, per_s: float, clock: Clock) -> None:
        self._size = size
        self._per_s = per_s
        self._clock = clock
        self._level: float = size
        self._at = clock()

    def level(self) -> float:
        now = self._clock()
        self._level = min(self._size, self._level + max(now - self._at, 0) * self._per_s)
        self._at = now
        return self._level

    def spend(self, tokens: int) -> float:
        """Take tokens, on credit if need be. Return the seconds until the debt is paid."""
        self._level = self.level() - tokens
        return max(-self._level, 0) / self._per_s

    def empty(self) -> None:
        self._level = min(self.level(), 0)
