"""Callers that each name one instance share a call to EC2."""

import asyncio
from collections.abc import Awaitable, Callable

from hostler.core.model.machines import Instance
from hostler.providers.ec2.instances import MAX_FILTER_VALUES

Failures = dict[str, Exception]  # by instance


class Gathering:
    """One batch at a time, of those who came before or within `gather_s` of its first."""

    def __init__(
        self, act: Callable[[dict[str, Instance]], Awaitable[Failures]], gather_s: float
    ) -> None:
        self._act = act
        self._gather_s = gather_s
        self._waiting: asyncio.Queue[tuple[Instance, asyncio.Future[Exception | None]]]
        self._waiting = asyncio.Queue()  # as long as the number of callers

    async def join(self, instance: Instance) -> None:
        outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((instance, outcome))
        if error := await outcome:
            raise error

    async def run(self) -> None:
        while True:
            batch = [await self._waiting.get()]
            await asyncio.sleep(self._gather_s)
            while len(batch) < MAX_FILTER_VALUES and not self._waiting.empty():
                batch.append(self._waiting.get_nowait())
            instances = {instance.id: instance for instance, _ in batch}
            try:
                failures = await self._act(instances)
            except Exception as error:  # the callers report it, and try again
                failures = dict.fromkeys(instances, error)
            for instance, outcome in batch:
                if not outcome.cancelled():
                    outcome.set_result(failures.get(instance.id))
