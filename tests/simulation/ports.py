"""The ports as one replica sees them: across a network that fails."""

import asyncio
from collections import deque
from functools import partial
from inspect import iscoroutinefunction

from msgspec.structs import replace

from hostler.core.model.errors import LeaseLost, Unavailable
from hostler.core.ports import Gone, Listing, Reconnected, Removal
from tests.fakes.github import FakeRunners
from tests.fakes.provider import FakeProvider
from tests.fakes.store import MemoryStore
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

    def __init__(self, replica):
        self.cut = 0  # partitions that are in force
        self.mishaps = []  # each is (kind, its share of calls)
        self.whole_since = clock()
        self._replica = replica

    async def call(self, work, *args, **kwargs):
        replica = self._replica
        if work.__name__ in ACTS:
            replica.check_leads(work.__name__)
        if replica.trap:
            await replica.checkpoint()
        roll = replica.random.random() if self.mishaps else 1
        kind = "time-out" if self.cut else next((k for k, odds in self.mishaps if roll < odds), "")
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
    async def _call(self):
        """Its route has the delays, but another task can still come between two writes."""
        await asyncio.sleep(0)
        await self._alive.wait()


class LeasedStore(Remote):
    shared = True

    def __init__(self, disk, route):
        super().__init__(_QuickStore(disk), route)
        self.lease = ExpiringLease(self._port, route)


class ExpiringLease:
    """It lapses once its holder has not renewed it for `EXPIRY_S`."""

    def __init__(self, store, route):
        self._port = store
        self._route = route
        self._disk = store.disk
        self._renewed_at = None  # as this replica knows; None without the lease

    async def take(self):
        if self._renewed_at is None:
            await self._renew(self._claim)

    async def confirm(self):
        while self._renewed_at is not None and clock() - self._renewed_at > CERTAIN_S:
            await asyncio.sleep(0.5)
        if self._renewed_at is None:
            raise LeaseLost("another replica has taken the lease")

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
            self._disk.holder = self._port
        await self._beat()

    async def _beat(self):
        if self._disk.holder is not self._port:
            raise LeaseLost("another replica holds the lease")
        self._disk.renewed_at = clock()


class Cloud(FakeProvider):
    """A provider with any number of readers, whose listings can be old."""

    def __init__(self, name, github, **options):
        super().__init__(github, **options)
        self.name = name
        self.lags = False
        self.stale_s = 0
        self.readers = []
        self.pool_of = {}  # by launch
        self._born_at = {}
        self._dead = deque(maxlen=50)

    def plant(self, launch_id, instance_id="", first_orders=None):
        instance = super().plant(launch_id, f"{self.name}-{len(self.made)}", first_orders)
        self._born_at[instance.id] = clock()
        return instance

    def vanish(self, instance_id):
        self._dead.append((clock(), (self.instances | self.stopped)[instance_id]))
        super().vanish(instance_id)

    async def launch(self, launch):
        self.pool_of[launch.id] = launch.pool
        return await super().launch(launch)

    async def list(self):
        listing = await super().list()
        if not (self.lags and listing.places):
            return listing
        then = clock() - self.stale_s
        instances = [*listing.instances, *(each for at, each in self._dead if at > then)]
        existed = tuple(each for each in instances if self._born_at[each.id] <= then)
        return Listing(existed, listing.places, lags=True)

    def _tell(self, event):
        if self._since is not None:
            for reader in self.readers:
                reader(event)


class RemoteCloud(Remote):
    """For one term: what it has not heard, it does not know."""

    def __init__(self, cloud, route, skew_s):
        super().__init__(cloud, route)
        self._skew_s = skew_s

    async def events(self, known=()):
        queue = asyncio.Queue()

        def hear(event):
            if not self._route.cut and not (isinstance(event, Gone) and self._port.lags):
                queue.put_nowait(event)

        self._port.readers.append(hear)
        try:
            yield Reconnected()
            while True:
                yield await queue.get()
        finally:
            self._port.readers.remove(hear)

    def readable_since(self, instance):
        since = self._port.readable_since(instance)
        if since is None or self._route.cut:
            return None
        return max(since, self._route.whole_since) + self._skew_s


class RemoteJobs(Remote):
    """Stamps facts by the replica's own clock, as the real adapter does."""

    def __init__(self, jobs, route, skew_s):
        super().__init__(jobs, route)
        self._skew_s = skew_s

    async def read(self, repository, job_id):
        fact = await self._route.call(self._port.read, repository, job_id)
        return fact and self._stamped(fact)

    async def of_open_runs(self, repository):
        return [*map(self._stamped, await self._route.call(self._port.of_open_runs, repository))]

    async def of_run(self, *run):
        return [*map(self._stamped, await self._route.call(self._port.of_run, *run))]

    async def has_newer_run(self, *run):
        await self._route.call(self._port.has_newer_run, *run)
        return False  # each run here is on a branch of its own

    def _stamped(self, fact):
        return replace(fact, seen_at=fact.seen_at + self._skew_s)


class UnreliableRunners(FakeRunners):
    """GitHub, when its listings are old or its `busy` is wrong."""

    def __init__(self, wire):
        super().__init__(wire)
        self.stale = 0
        self.busy_is = []  # what it says of every runner, while it is wrong
        self._listings = {}

    async def remove(self, runner):
        if self.busy_is == []:
            return await super().remove(runner)
        if self.busy_is[-1]:
            return Removal.BUSY
        for found in self._in(runner.scope):
            if found.name == runner.name and found.job and found.job.status == "in_progress":
                found.job = None  # the job goes on
        return await super().remove(runner)

    async def list(self, scope):
        if not (self.stale and scope in self._listings):
            self._listings[scope] = await super().list(scope)
        listed = self._listings[scope]
        return [replace(each, busy=self.busy_is[-1]) for each in listed] if self.busy_is else listed
