"""Ways of ending and sharing tasks that asyncio lacks."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait until they have finished."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race(*rivals: Coroutine[Any, Any, T]) -> T:
    """Return or raise as the first to finish does, once the others have been cancelled."""
    tasks = [asyncio.create_task(rival) for rival in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await cancel(tasks)


class SingleFlight(Generic[T]):
    """At most one task for each key. A task outlives the callers that wait for it."""

    def __init__(self) -> None:
        self.running: dict[str, asyncio.Task[T]] = {}

    def start(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Return the key's task, which is started now unless it is already running."""
        if key not in self.running:
            self.running[key] = asyncio.create_task(work())
            self.running[key].add_done_callback(lambda _: self.running.pop(key))
        return self.running[key]

    async def join(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = self.start(key, work)
        # Collect any error here, since every caller may have gone by then.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await asyncio.shield(task)

    async def close(self) -> None:
        await cancel(self.running.values())
