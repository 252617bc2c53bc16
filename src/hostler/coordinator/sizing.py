"""Keeping `ctx.pools` at the sizes that hold now. `ctx.config.pools` keeps the file's own."""

from hostler.coordinator.context import Context
from hostler.core.schedules import scheduled
from hostler.core.timer import Timer


class Sizing:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def step(self, timer: Timer) -> None:
        pools = self._ctx.pools
        for pool in self._ctx.config.pools:
            if (sized := scheduled(pool, timer)) != pools[pool.name]:
                pools[pool.name] = sized
