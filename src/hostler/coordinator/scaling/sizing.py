"""Keeping `ctx.pools` at the sizes that hold now. `ctx.config.pools` keeps the file's own."""

import structlog
from msgspec import Struct

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.forecasting import Forecasting
from hostler.core.forecast import Forecast, Reasoning
from hostler.core.model import schedules
from hostler.core.model.pools import Pool, Schedule
from hostler.core.timer import Timer

log = structlog.get_logger()


class InForce(Struct):
    when: str  # "mon-fri 08:00-18:00 Europe/Berlin"
    until: float | None  # none if it has no end


class _Hold(Struct):
    """What a pool was last sized by, and for how long that size is good."""

    forecast: Forecast
    since: float
    until: float
    about_max: str | None = None  # once it has been asked for

    def stands(self, forecast: Forecast, timer: Timer) -> bool:
        return (
            forecast is self.forecast and self.since <= timer.now and not timer.reached(self.until)
        )


class Sizing:
    def __init__(self, ctx: Context, forecasting: Forecasting) -> None:
        self._ctx = ctx
        self._forecasting = forecasting
        self._filed = {pool.name: pool for pool in ctx.config.pools}
        self._varying = [pool for pool in ctx.config.pools if pool.schedules or pool.forecast]
        self._schedules: dict[str, Schedule | None] = {}  # by pool, as last logged
        self._holds: dict[str, _Hold] = {}  # by pool

    def step(self, timer: Timer) -> None:
        pools, forecast = self._ctx.pools, self._forecasting.forecast
        stirred = forecast.advance(timer)
        for pool in self._varying:
            hold = self._holds.get(pool.name)
            if hold and pool.name not in stirred and hold.stands(forecast, timer):
                continue
            own = Timer(timer.now)
            schedule = schedules.in_force(pool, own)
            self._note(pool, schedule)
            sized = forecast.sized(schedules.sized_by(pool, schedule), own)
            self._holds[pool.name] = _Hold(forecast, timer.now, own.wake_at)
            timer.set_alarm(own.wake_at)
            if sized != pools[pool.name]:
                pools[pool.name] = sized

    def in_force(self, pool_name: str) -> InForce | None:
        turns = schedules.turns(self._filed[pool_name], self._ctx.clock())
        _, schedule = next(turns)
        if schedule is None:
            return None
        return InForce(schedules.when(schedule), next((moment for moment, _ in turns), None))

    def reasoning(self, pool_name: str) -> Reasoning | None:
        pool = self._ctx.pools.get(pool_name)
        return self._forecasting.forecast.reasoning(pool) if pool else None

    def about_max(self, pool_name: str) -> str:
        """It looks a fortnight ahead, and a listing asks for it with each queued job."""
        pool, now = self._filed[pool_name], self._ctx.clock()
        hold = self._holds.get(pool_name)
        if not (hold and hold.since <= now < hold.until):
            return schedules.about_max(pool, now)
        if hold.about_max is None:
            hold.about_max = schedules.about_max(pool, now)
        return hold.about_max

    def _note(self, pool: Pool, schedule: Schedule | None) -> None:
        if schedule is not self._schedules.get(pool.name):
            self._schedules[pool.name], sizes = schedule, schedule or pool
            when = schedules.when(schedule) if schedule else "none"
            log.info("pool resized", pool=pool.name, schedule=when, min=sizes.min, max=sizes.max)
