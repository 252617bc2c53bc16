"""The network between one replica and its ports, and the store and lease at its far end."""

import asyncio
from contextlib import suppress
from functools import partial
from inspect import iscoroutinefunction

from hostler.core.model.errors import LeaseLost, Unavailable
from tests.fakes.store import MemoryStore
from tests.simulation.processes import has_died
from tests.support.virtual import clock

ACTS = (
    "launch",
    "stop",
    "start",
    "end",
    "send",
    "register",
    "remove",
    "rerun",
)  # the calls that change the world
TIMEOUT_S = 8
# As the lease on DynamoDB.
RENEW_S = 2
CERTAIN_S = 8
EXPIRY_S = 10


class Route:
    """From one replica to one service. Its faults begin and end as the schedule says."""

    def __init__(self, replica, to):
        self.cut = 0  # partitions that are in force
        self.mishaps = []  # each is (kind, its share of calls)
        self.whole_since = clock()
        self._replica = replica
        self._to = to

    async def call(self, work, *args, **kwargs):
        replica = self._replica
        if has_died():  # Its tasks take a few turns of the loop to be cancelled.
            await asyncio.Event().wait()
        if work.__name__ in ACTS:
            replica.check_leads(work.__name__)
        if replica.trap:
            await replica.checkpoint()
        roll = replica.random.random() if self.mishaps else 1
        kind = "time-out" if self.cut else next((k for k, odds in self.mishaps if roll < odds), "")
        if kind:
            replica.note_once(f"a call to {self._to} meets: {'partition' if self.cut else kind}")
        if kind == "5xx":
            await asyncio.sleep(0.1)
            raise Unavailable("502")
        if kind == "rate limit":
            raise Unavailable("429", retry_after_s=30)
        if kind == "time-out":
            await asyncio.sleep(TIMEOUT_S)
            raise Unavailable("no answer")
        if kind == "slow":
            await asyncio.sleep(replica.random.uniform(0, TIMEOUT_S))
        result = await work(*args, **kwargs)
        if replica.trap:
            await replica.checkpoint()
        if kind == "lost reply":
            await asyncio.sleep(TIMEOUT_S)
            raise Unavailable("no answer")
        return result


class Remote:
    """A port whose every coroutine goes by a route."""

    def __init__(self, port, route):
        self._port = port
        self._route = route

    def __getattr__(self, name):
        found = getattr(self._port, name)
        if iscoroutinefunction(found):
            found = partial(self._route.call, found)
        setattr(self, name, found)
        return found


class _QuickStore(MemoryStore):
    def __init__(self, disk, on_saved):
        super().__init__(disk)
        self._on_saved = on_saved

    async def put(self, records):
        for record in sorted(records, key=lambda record: record.key[::-1]):
            await super().put([record])
            self._on_saved(record)

    async def _call(self):
        """Its route has the delays, but another task can still come between two writes."""
        await asyncio.sleep(0)
        await self._alive.wait()


class LeasedStore(Remote):
    """As DynamoDB: replicas share it."""

    shared = True

    def __init__(self, disk, route, on_saved):
        super().__init__(_QuickStore(disk, on_saved), route)
        self.lease = ExpiringLease(self._port, route)

    def halt(self):
        """Its process has died, and its lease is left to lapse."""
        self._port._alive.clear()


class LockedStore(Remote):
    """As SQLite: its lease outlasts any freeze, and dies with its process."""

    def __init__(self, disk, route, on_saved):
        super().__init__(_QuickStore(disk, on_saved), route)


class ExpiringLease:
    """It lapses once its holder has not renewed it for `EXPIRY_S`."""

    def __init__(self, store, route):
        self._port = store
        self._route = route
        self._disk = store.disk
        self._renewed_at = None  # as this replica knows; None without the lease
        self.appealed = False

    async def take(self):
        if self._renewed_at is None:
            await self._renew(self._claim)

    async def confirm(self):
        while self._renewed_at is not None and clock() - self._renewed_at > CERTAIN_S:
            await asyncio.sleep(0.5)
        if self._renewed_at is None:
            raise LeaseLost("another replica has taken the lease")

    async def release(self):
        self._renewed_at = None
        with suppress(Unavailable):
            await self._route.call(self._let_go)

    async def appeal(self):
        return await self._route.call(self._mark, "made")

    async def withdraw_appeal(self):
        if self._disk.appeal:
            await self._route.call(self._mark, "")

    async def volunteer(self):
        await self._route.call(self._mark, "answered")

    async def keep(self):
        while True:
            await asyncio.sleep(RENEW_S)
            if self._renewed_at is not None:
                try:
                    await self._renew(self._beat)
                except LeaseLost:
                    self._renewed_at = None
                except Unavailable:
                    continue

    async def _renew(self, write):
        sent_at = clock()
        await self._route.call(write)
        self._renewed_at = sent_at

    async def _claim(self):
        if self._disk.holder is None or clock() - self._disk.renewed_at >= EXPIRY_S:
            self._disk.holder, self._disk.appeal = self._port, ""
        self.appealed = bool(self._disk.appeal)
        await self._beat()

    async def _let_go(self):
        if self._disk.holder is self._port:
            self._disk.holder = None

    async def _mark(self, word):
        """Only the holder makes or withdraws an appeal, and only a standing one is answered."""
        disk = self._disk
        if word == "answered":
            disk.appeal = disk.appeal and word
        elif disk.holder is self._port:
            disk.appeal = word and (disk.appeal or word)
        return disk.appeal == "answered"

    async def _beat(self):
        if self._disk.holder is not self._port:
            raise LeaseLost("another replica holds the lease")
        self._disk.renewed_at = clock()
