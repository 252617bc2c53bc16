"""Polling's share of an account's rate limits: half of the hourly quota, and half of a minute's.

Each half is a token bucket. What it holds can be spent at once, and the rest of the half drips in
over the period, so no hour and no minute can take more, wherever it begins. A request pays when it
leaves, and gets the hourly price back if GitHub turns out not to have counted it.
"""

import asyncio

from hostler.core.model.errors import Unavailable
from hostler.github.client.budget import MINUTE_S, POINTS_PER_MINUTE
from hostler.github.client.messages import Reply
from hostler.net.rate_limit import TokenBucket

SHARE = 0.5
# Bursts, as fractions of a limit. They are part of the share, so larger ones slow steady polling.
HOUR_BURST = 0.1
MINUTE_BURST = 0.05
# How much of each bucket is kept from polls that can wait. A new token can void every ETag, and
# then the hour's must pay for a poll of all the active repositories at once.
HOUR_KEPT = 0.5
MINUTE_KEPT = 0.25
SMALLEST_QUOTA = 5000  # assumed until a reply names the real one
MAX_QUEUE_S = 300
_CHECK_EVERY_S = 0.25  # A refund can end a wait early.


def _bucket(period_s: float, burst: float) -> TokenBucket:
    """Its tokens are fractions of GitHub's limit, so that the limit may change."""
    return TokenBucket(burst, (SHARE - burst) / period_s)


class Share:
    def __init__(self) -> None:
        self._hour = _bucket(3600, HOUR_BURST)
        self._minute = _bucket(MINUTE_S, MINUTE_BURST)
        self._quota = SMALLEST_QUOTA
        self._queue = asyncio.Lock()  # first come, first served: a long poll starves no other

    @property
    def has_spare(self) -> bool:
        kept = ((self._hour, HOUR_KEPT), (self._minute, MINUTE_KEPT))
        return all(bucket.level() >= part * bucket.size for bucket, part in kept)

    async def take(self) -> float:
        """Wait until one request fits, and pay for it. Return the price, for `settle`."""
        point = 1 / POINTS_PER_MINUTE
        try:
            async with asyncio.timeout(MAX_QUEUE_S), self._queue:
                price = 1 / self._quota
                while max(self._hour.wait_s(price), self._minute.wait_s(point)) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(_CHECK_EVERY_S)
        except TimeoutError:
            raise Unavailable(
                "Polling has used its share of GitHub's rate limit. If that is usual, add a "
                "webhook and raise `timing.poll`."
            ) from None
        self._hour.spend(price)
        self._minute.spend(point)
        return price

    def settle(self, price: float, reply: Reply) -> None:
        limit = reply.headers.get("x-ratelimit-limit", "")
        if limit.isdecimal() and len(limit) < 10:
            self._quota = int(limit) or self._quota
        unlimited = reply.ok and not limit  # as an Enterprise Server is by default
        if reply.status == 304 or unlimited:
            self._hour.refund(price)
