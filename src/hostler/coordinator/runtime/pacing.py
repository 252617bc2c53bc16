"""Long work in short slices, so that the event loop goes on answering webhooks meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

SLICE_S = 0.004
# On a crowded loop each rest is long, and slices of one length would leave the work no share of it.
SLICE_PER_REST, LONGEST_SLICE_S = 0.25, 0.03
# A real wait, since the store's thread runs freely only while the loop has nothing to do.
REST_S = 0.001


class Pace:
    def __init__(self) -> None:
        self._time = asyncio.get_running_loop().time
        self._due_at = self._time() + SLICE_S

    @property
    def is_due(self) -> bool:
        return self._time() >= self._due_at

    async def rest(self) -> None:
        """Let others run, if this slice has lasted long enough. Anything may change meanwhile."""
        if self.is_due:
            began = self._time()
            await asyncio.sleep(REST_S)
            now = self._time()
            self._due_at = now + min(max(SLICE_S, SLICE_PER_REST * (now - began)), LONGEST_SLICE_S)


async def batches(items: Iterable[T], size: int = 100) -> AsyncIterator[list[T]]:
    """The items, with rests between batches. `items` must not change, so copy a live table."""
    pace, left = Pace(), iter(items)
    while batch := list(islice(left, size)):
        await pace.rest()
        yield batch


async def collect(
    work: Callable[[list[T]], Iterable[U]], items: Iterable[T], size: int = 100
) -> list[U]:
    """All that `work` makes of the items, a batch at a time."""
    found: list[U] = []
    async for batch in batches(items, size):
        found += work(batch)
    return found
