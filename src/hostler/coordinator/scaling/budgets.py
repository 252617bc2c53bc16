"""Each pool's spending in the UTC day, and the limit that its `daily_budget` makes of that.

It is worked out from the machines' records, so a restart loses nothing.
"""

import math
from collections import defaultdict
from typing import Literal

from msgspec import Struct

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.history import History
from hostler.core.costs import Period, cost, per_second
from hostler.core.model.machines import Machine
from hostler.core.model.pools import Pool
from hostler.core.model.reasons import Why
from hostler.core.model.schedules import DAY_S
from hostler.core.ports import Record
from hostler.core.scheduler.limits import PoolLimit
from hostler.core.timer import Timer

SPARES_UNTIL = 0.8  # of the budget; the rest is kept for jobs
REVIEW_EVERY_S = 1  # at most, however many passes there are

_Stops = Literal["spares", "launches"] | None


class Budget(Struct):
    daily: float
    spent: float  # today
    stops: _Stops


class _Meter(Struct, gc=False):
    """While a machine's record stays the same, its cost grows at one rate."""

    machine: Machine
    read_at: float
    spent: float  # today, by then
    rate: float


class Budgeting:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._budgeted = [pool for pool in ctx.config.pools if pool.daily_budget]
        self._midnight = 0.0
        self._reviewed_at = -math.inf
        self._meters: dict[str, _Meter] = {}  # by live machine of those pools
        # These three are by pool.
        self._ended: defaultdict[str, float] = defaultdict(float)  # what its ended machines cost
        self._spent: defaultdict[str, float] = defaultdict(float)  # by all, at the last review
        self._per_second: defaultdict[str, float] = defaultdict(float)

    async def load(self) -> None:
        if not self._budgeted:
            return
        history = History(self._ctx.store, Machine, self._today().start)
        while not history.done:
            for machine in await history.read():
                self._note(None, machine)
        self._ctx.records.revisers.append(self._note)
        self._review()

    def step(self, timer: Timer) -> None:
        if not self._budgeted:
            return
        new_day = timer.now >= self._midnight + DAY_S
        if new_day or timer.reached(self._reviewed_at + REVIEW_EVERY_S):
            self._review()
        timer.set_alarm(self._midnight + DAY_S)

    def budget(self, pool: Pool) -> Budget | None:
        """As of the last review, which is what the last pass went by."""
        if not pool.daily_budget:
            return None
        pool_limit = self._pool_limit(pool, Timer(self._ctx.clock()))
        stops: _Stops = (
            None if pool_limit is None else "launches" if pool_limit.closed else "spares"
        )
        return Budget(pool.daily_budget, round(self._spent[pool.name], 6), stops)

    def pool_limits(self, timer: Timer) -> dict[str, PoolLimit]:
        limits = ((pool.name, self._pool_limit(pool, timer)) for pool in self._budgeted)
        return {name: limit for name, limit in limits if limit}

    def _pool_limit(self, pool: Pool, timer: Timer) -> PoolLimit | None:
        if not (budget := pool.daily_budget):
            return None
        free = frozenset(price.provider for price in pool.prices if not price.hourly)
        if self._has_spent(pool, budget, timer):
            return PoolLimit(Why.BUDGET_SPENT(pool.name, budget), exempt=free)
        if self._has_spent(pool, budget * SPARES_UNTIL, timer):
            why = Why.BUDGET_LOW(pool.name, SPARES_UNTIL, budget)
            return PoolLimit(why, closed=False, exempt=free)
        return None

    def _has_spent(self, pool: Pool, amount: float, timer: Timer) -> bool:
        left, per_second = amount - self._spent[pool.name], self._per_second[pool.name]
        if left > 0 and per_second:
            timer.set_alarm(self._reviewed_at + max(left / per_second, REVIEW_EVERY_S))
        return left <= 0

    def _review(self) -> None:
        today = self._today()
        self._reviewed_at = today.end
        self._spent, self._per_second = self._ended.copy(), defaultdict(float)
        before, self._meters = self._meters, {}
        machines_in = self._ctx.records.machines_in
        for record in (each for pool in self._budgeted for each in machines_in(pool.name)):
            if record.ended_at is not None:
                continue
            machine = self._ctx.as_charged(record)
            meter = before.get(record.id)
            if meter is None or meter.machine is not machine or meter.read_at > today.end:
                meter = _Meter(machine, today.end, cost(machine, today), per_second(machine))
            self._meters[record.id] = meter
            self._spent[machine.pool] += meter.spent + meter.rate * (today.end - meter.read_at)
            self._per_second[machine.pool] += meter.rate

    def _note(self, before: Record | None, after: Record) -> None:
        for record, sign in ((before, -1), (after, 1)):
            if isinstance(record, Machine) and record.ended_at is not None:
                amount = cost(record, Period(self._today().start, math.inf))
                self._ended[record.pool] += sign * amount

    def _today(self) -> Period:
        now = self._ctx.clock()
        if now >= self._midnight + DAY_S:
            self._midnight = now - now % DAY_S
            self._ended.clear()
            self._meters.clear()
            self._reviewed_at = -math.inf
        return Period(self._midnight, now)
