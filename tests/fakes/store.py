"""The Store port in memory, with the faults that its contract allows."""

import asyncio
import itertools
from dataclasses import dataclass, field

from hostler.core.model.errors import LeaseLost, Unavailable

LATENCY_S = 0.002


@dataclass
class Disk:
    """What outlives a coordinator."""

    installation: str = ""
    inbox: dict = field(default_factory=dict)
    records: dict = field(default_factory=dict)
    receipts: itertools.count = field(default_factory=itertools.count)
    holder: object = None
    renewed_at: float = 0
    down: bool = False
    writes: int = 0


class MemoryStore:
    shared = False

    def __init__(self, disk):
        self.disk = disk
        self._alive = asyncio.Event()
        self._alive.set()

    def halt(self):
        """Its process has died: calls under way neither take effect nor return."""
        self._alive.clear()
        self.close()

    def close(self):
        if self.disk.holder is self:
            self.disk.holder = None

    async def _call(self):
        await asyncio.sleep(LATENCY_S)
        await self._alive.wait()
        if self.disk.down:
            raise Unavailable("the store is down")

    async def take_lease(self):
        await self._call()
        if self.disk.holder not in (None, self):
            raise LeaseLost("another coordinator holds the store")
        self.disk.holder = self

    async def confirm_lease(self):
        await self._alive.wait()
        if self.disk.holder is not self:
            raise LeaseLost("no lease")

    async def installation(self, proposed):
        await self._call()
        self.disk.installation = self.disk.installation or proposed
        return self.disk.installation

    async def append(self, fact):
        await self._call()
        self.disk.inbox[str(next(self.disk.receipts))] = fact

    async def read_inbox(self, limit):
        await self._call()
        return list(self.disk.inbox.items())[:limit]

    async def acknowledge(self, receipts):
        await self._call()
        for receipt in receipts:
            self.disk.inbox.pop(receipt, None)

    async def put(self, records):
        # One at a time, and not in the caller's order, so that a crash leaves an awkward subset.

        for record in sorted(records, key=lambda record: record.key[::-1]):
            await self._call()
            if self.disk.holder is not self:
                raise LeaseLost("no lease")
            stored = self.disk.records.get((type(record), record.key))
            if stored != record:
                if record.version != (stored.version if stored else 0) + 1:
                    raise LeaseLost(f"version {record.version} of {record.key}")
                self.disk.records[type(record), record.key] = record
                self.disk.writes += 1

    async def get(self, kind, key):
        await self._call()
        return self.disk.records.get((kind, key))

    async def live(self, kind):
        await self._call()
        return [record for record in self._all(kind) if record.ended_at is None]

    async def history(self, kind, limit, cursor=""):
        await self._call()
        ended = [record for record in self._all(kind) if record.ended_at is not None]
        ended.sort(key=lambda record: (record.ended_at, record.key), reverse=True)
        if cursor:
            at, key = cursor.split("/")
            ended = [record for record in ended if (record.ended_at, record.key) < (float(at), key)]
        page = ended[:limit]
        return page, f"{page[-1].ended_at}/{page[-1].key}" if ended[limit:] else ""

    async def forget(self, ended_before):
        await self._call()
        for key, record in list(self.disk.records.items()):
            if record.ended_at is not None and record.ended_at < ended_before:
                del self.disk.records[key]

    def _all(self, kind):
        return [record for record in self.disk.records.values() if isinstance(record, kind)]
