"""A token bucket: it allows a burst of `size`, and `per_s` each second after that."""

import asyncio

from hostler.core.ports import Clock


class TokenBucket:
    """It starts full. Its clock is the running event loop's, unless another is given."""

    def __init__(self, size: float, per_s: float, clock: Clock | None = None) -> None:
        self.size = size
        self._per_s = per_s
        self._clock = clock or asyncio.get_running_loop().time
        self._level, self._at = size, self._clock()

    def level(self) -> float:
        """How many tokens it holds. This is negative while it is in debt."""
        now = self._clock()
        self._level = min(self.size, self._level + max(now - self._at, 0) * self._per_s)
        self._at = now
        return self._level

    def wait_s(self, tokens: float) -> float:
        """The seconds until it holds this many tokens, or is full."""
        return max(min(tokens, self.size) - self.level(), 0) / self._per_s

    def spend(self, tokens: float) -> float:
        """Take tokens, on credit if need be. Return the seconds until the debt is paid."""
        self._level = self.level() - tokens
        return max(-self._level, 0) / self._per_s

    async def acquire(self, tokens: float) -> None:
        """Take tokens, and wait until they are paid for. Callers are slowed, and never refused."""
        if wait_s := self.spend(tokens):
            await asyncio.sleep(wait_s)

    def refund(self, tokens: float) -> None:
        self._level = min(self.size, self.level() + tokens)

    def empty(self) -> None:
        self._level = min(self.level(), 0)
