"""Which repositories each pool's runner group admits, so that nothing is launched in vain.

Only a fresh reading holds a job back. Where GitHub will not say, the job is tried, and held if
idle runners pass it over.
"""

import asyncio
from collections.abc import Callable

import structlog

from hostler.coordinator.runtime.context import Context
from hostler.core.model.errors import HostlerError
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Repository, Scope
from hostler.core.scheduler.matching import scope_for

log = structlog.get_logger()

READ_EVERY_S = 60


class RunnerGroups:
    def __init__(self, ctx: Context) -> None:
        self.watchers: list[Callable[[], None]] = []  # told whenever `admits` may have changed
        self._ctx = ctx
        self._admitted: dict[tuple[Scope | None, str], frozenset[str] | None] = {}

    def admits(self, pool: Pool, repository: Repository) -> bool:
        if not pool.runner_group:
            return True
        admitted = self._admitted.get((scope_for(pool, repository), pool.runner_group))
        return admitted is None or repository.name.lower() in admitted

    async def run(self) -> None:
        pools = [pool for pool in self._ctx.config.pools if pool.runner_group]
        groups = {(scope, pool.runner_group) for pool in pools for scope in pool.scopes}
        while groups:
            for scope, name in sorted(groups):
                with self._ctx.work_queue.noting(("read runner group", scope.path, name)):
                    await self._read(scope, name)
            await asyncio.sleep(READ_EVERY_S)

    async def _read(self, scope: Scope, name: str) -> None:
        admitted = None
        try:
            admitted = await self._ctx.jobs.admitted(scope, name)
        except HostlerError as error:
            log.debug("could not read a runner group", group=name, error=str(error))
        finally:
            if admitted != self._admitted.get((scope, name)):
                self._admitted[scope, name] = admitted
                for watcher in self.watchers:
                    watcher()
                self._ctx.wake.set()
