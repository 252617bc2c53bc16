"""Keeping each guest's orders in step with its machine's record, and renewing its deadline."""

from dataclasses import replace

from msgspec import Struct

from hostler.coordinator.machines.liveness import Reports
from hostler.coordinator.machines.releases import Releases
from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.index import SideTable
from hostler.core.lifecycle.deadlines import guest_wait_s
from hostler.core.model.jobs import Job
from hostler.core.model.machines import Instance, Machine, Status
from hostler.core.timer import Timer
from hostler.guest.protocol import Download, Orders, Report, RunnerOrder, Signal

RESEND_AFTER_HEARTBEATS = 2
RENEWALS = 6  # in the time that one set of orders lasts


class _Sent(Struct, frozen=True):
    orders: Orders
    at: float


class Ordering:
    def __init__(self, ctx: Context, reports: Reports, releases: Releases) -> None:
        self._ctx = ctx
        self._reports = reports
        self._releases = releases
        self._index = ctx.records.machines.index(self._due)
        # By machine. No record of a machine holds them: after a restart, they are minted again.

        self._credentials = SideTable[RunnerOrder](self._index)
        self._sent = SideTable[_Sent](self._index)
        self._fixed: set[str] = set()  # the pools that have a `min`
        ctx.records.watchers.append(self._note)

    def holds_credentials(self, machine: Machine) -> bool:
        return self._credentials.get(machine.id) is not None

    def hand_over(self, machine_id: str, credentials: RunnerOrder) -> None:
        self._credentials.put(machine_id, credentials)

    def step(self, timer: Timer) -> None:
        self._drop_spent_credentials()
        self._review_fixed_pools()
        for machine in self._index.all(timer):
            if (report := self._reports.latest(machine)) and machine.instance:
                key = ("send orders", machine.id)
                self._ctx.work_queue.ensure(key, self._send, machine.id, machine.instance, report)

    def _note(self, record: Job | Machine) -> None:
        if isinstance(record, Machine) and record.ended_at is not None:
            self._sent.discard(record.id)

    def _drop_spent_credentials(self) -> None:
        for machine_id in list(self._credentials.keys()):
            machine = self._ctx.records.machines.live.get(machine_id)
            report = machine and self._reports.latest(machine)
            if not machine or machine.leaving or (report and machine.has_taken(report)):
                self._credentials.discard(machine_id)

    def _review_fixed_pools(self) -> None:
        before, self._fixed = self._fixed, {p.name for p in self._ctx.pools.values() if p.min}
        for name in sorted(before ^ self._fixed):
            for machine in self._ctx.records.machines_in(name):
                self._index.invalidate(machine.id)

    def _due(self, machine: Machine, timer: Timer) -> bool:
        report = self._reports.latest(machine)
        if report is None or not _takes_orders(machine, report):
            return False
        # A machine that GitHub will not let us retire is left to its watchdog, which sees more.

        wanted = machine.available or machine.in_stock or machine.status is Status.DRAINING
        if not (sent := self._sent.get(machine.id)):
            return wanted or machine.busy  # its mailbox may still hold its runner's credentials
        if sent.orders != self._orders(machine, sent.orders.seq):
            return True
        if report.orders_seq < sent.orders.seq:
            resend_s = max(1, RESEND_AFTER_HEARTBEATS * self._ctx.config.timing.heartbeat_s)
            return wanted and timer.reached(sent.at + resend_s)
        return machine.available and timer.reached(sent.at + sent.orders.wait_s / RENEWALS)

    def _orders(self, machine: Machine, seq: int) -> Orders:
        draining = machine.status is Status.DRAINING
        return Orders(
            seq,
            wait_s=guest_wait_s(machine, fixed=machine.pool in self._fixed),
            runner=self._credentials.get(machine.id),
            stop=machine.termination is not None and draining,
            release=machine.use.claims + (draining and machine.termination is None),
            standby=machine.in_stock,
        )

    async def _send(self, machine_id: str, instance: Instance, report: Report) -> None:
        download = await self._download_for(machine_id, report)
        await self._ctx.records.saved()
        if not (machine := self._ctx.records.machines.live.get(machine_id)):
            return
        now, sent = self._ctx.clock(), self._sent.get(machine_id)
        # Counting from the clock keeps a restarted coordinator ahead of its own earlier orders.

        seq = max(int(now * 1000), report.orders_seq + 1, sent.orders.seq + 1 if sent else 0)
        orders = self._orders(machine, seq)
        await self._ctx.providers[machine.provider].send(
            instance, replace(orders, download=download)
        )
        if machine_id in self._ctx.records.machines.live:
            self._sent.put(machine_id, _Sent(orders, now))

    async def _download_for(self, machine_id: str, report: Report) -> Download | None:
        """A standby fetches the runner before it is stopped, so that no job waits for that."""
        machine = self._ctx.records.machines.live.get(machine_id)
        if not (machine and machine.in_stock):
            return None
        scope = self._ctx.pools[machine.pool].scopes[0]
        return await self._releases.for_report(scope, report)


def _takes_orders(machine: Machine, report: Report) -> bool:
    if machine.status is Status.PENDING:  # a standby stays so until it has been prepared
        return machine.in_stock and report.signal is Signal.UD_OK
    return machine.status not in (Status.STANDBY, Status.TERMINATING)
