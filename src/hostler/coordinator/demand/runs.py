"""The workflow runs that hold claims: whether each is over, and whether it came from a fork.

Both are read from GitHub, never taken from an event. So no late event of an earlier attempt can end
the claim of a later one, and a restart only has to read again.

A run that holds no machine is read only once a plan has one of its jobs within reach, so a long
queue does not spend GitHub's quota on runs whose turn is hours off.
"""

from collections.abc import Iterable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from hostler.coordinator.demand.inbox import Inbox
from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle.claims import claim_of, settled
from hostler.core.model.jobs import Job, Run
from hostler.core.model.machines import Claim, Machine
from hostler.core.scheduler.reuse import intrudes_on
from hostler.core.timer import Timer

# A run with no open job is read again after half the time that it has had none, within these.
SOONEST_S = 0.5
LATEST_S = 15
# When the guest or GitHub says that a job has ended, the other has this long before we ask GitHub.
SETTLE_WITHIN_S = 1
LIST_EVERY_S = 3
RUNS_PER_PASS = 50  # of those that hold no machine; no more are taken up while as many are read


class _Reading(Struct):
    active_at: float  # when it last had an open job, or was first seen
    read_at: float = 0
    listed_at: float = 0


class Runs:
    def __init__(self, ctx: Context, inbox: Inbox) -> None:
        self.known: dict[int, Run] = {}
        self._ctx = ctx
        self._inbox = inbox
        self._readings: dict[int, _Reading] = {}
        self.intruders = ctx.records.jobs.index(lambda job, _: intrudes_on(job))
        # These three group their records by run id.
        self._holding = ctx.records.machines.index(_run_holding)
        self._asking = ctx.records.jobs.index(self._run_asking)
        self._unsettled = ctx.records.machines.index(_run_unsettled)
        # A run that only has jobs queued needs no look until they change. There may be thousands.
        self._changed: dict[int, None] = {}
        self._reading: set[int] = set()
        self._holding.watch(self._note)
        self._asking.watch(self._note)

    def follow(self, jobs: Iterable[Job], timer: Timer) -> None:
        """Have the runs of a `reuse` pool's jobs read, unless they have been."""
        for job in jobs:
            if job.run_id in self._readings:
                continue
            self._readings[job.run_id] = _Reading(timer.now)
            # A read may be under way for an earlier job. If so, its end has the run looked at.
            if len(self._reading) < RUNS_PER_PASS:
                self._reading.add(job.run_id)
                self._start_reading(claim_of(job))
            else:
                self._changed[job.run_id] = None

    def step(self, timer: Timer) -> None:
        holding, asking = self._holding.by_group(timer), self._asking.by_group(timer)
        unsettled = self._unsettled.by_group(timer)
        active = self._ctx.records.jobs_by_run.by_group(timer)
        changed = dict.fromkeys(islice(self._changed, RUNS_PER_PASS))
        if len(self._reading) >= RUNS_PER_PASS:
            changed.clear()  # The end of each read brings another pass.
        for run_id in changed:
            del self._changed[run_id]
        if changed and self._changed:
            self._ctx.wake.set()
        for run_id in changed | dict.fromkeys(holding):
            if run_id in holding:
                claim = next(iter(holding[run_id].values())).claim
            else:
                claim = claim_of(next(iter(asking[run_id].values()))) if run_id in asking else None
            if claim is None:
                self._readings.pop(run_id, None)
                self.known.pop(run_id, None)
                continue
            if self._due(run_id, run_id in active, timer):
                self._start_reading(claim)
            listed_at = self._readings[run_id].listed_at
            if run_id in unsettled and timer.reached(listed_at + LIST_EVERY_S):
                self._ctx.work_queue.ensure(
                    ("list the jobs of run", str(run_id)), self._list, claim
                )

    def _note(self, run_id: int, record: Job | Machine, _filed: bool) -> None:
        if isinstance(record, Machine) or run_id in self._readings:
            self._changed[run_id] = None

    def _start_reading(self, claim: Claim) -> None:
        self._ctx.work_queue.ensure(("read run", str(claim.run_id)), self._read, claim)

    def _learn(self, run_id: int, run: Run) -> None:
        """Whatever depends on a run hears of it as a change in the run's jobs and machines."""
        if self.known.get(run_id) == run:
            return
        self.known[run_id] = run
        records, timer = self._ctx.records, Timer(self._ctx.clock())
        for job in self._asking.under(run_id, timer):
            records.jobs.invalidate(job.key)
        for machine in self._holding.under(run_id, timer):
            records.machines.invalidate(machine.id)

    def _run_asking(self, job: Job, _: Timer) -> int | None:
        pool = self._ctx.pools.get(job.pool)
        return job.run_id if pool and pool.reuse and job.labels else None

    def _due(self, run_id: int, active: bool, timer: Timer) -> bool:
        reading = self._readings.setdefault(run_id, _Reading(timer.now))
        if active:
            reading.active_at = timer.now
        if (run := self.known.get(run_id)) is None:
            return True
        if active and run.completed:  # it is being run again
            self._learn(run_id, replace(run, completed=False))
        if active or run.completed:
            return False
        pause_s = min(max((reading.read_at - reading.active_at) / 2, SOONEST_S), LATEST_S)
        return timer.reached(reading.read_at + pause_s)

    async def _read(self, claim: Claim) -> None:
        if not (reading := self._readings.get(claim.run_id)):
            self._reading.discard(claim.run_id)
            return
        reading.read_at = self._ctx.clock()
        self._reading.add(claim.run_id)
        try:
            run = await self._ctx.jobs.read_run(claim.repository, claim.run_id)
        finally:
            self._reading.discard(claim.run_id)
            self._ctx.wake.set()
        if self._readings.get(claim.run_id) is reading:
            # A run that cannot be found cannot be trusted, either.
            self._learn(claim.run_id, run or Run(completed=True, fork=True))
        elif claim.run_id in self._readings:
            # The run left and came back meanwhile, so this answer may be of its earlier attempt.
            self._changed[claim.run_id] = None

    async def _list(self, claim: Claim) -> None:
        """A short job can come and go, and end its run, between two polls."""
        if reading := self._readings.get(claim.run_id):
            reading.listed_at = self._ctx.clock()
            facts = await self._ctx.jobs.of_run(claim.repository, claim.run_id)
            await self._inbox.learn(*(f for f in facts if self._ctx.machine_id_in(f.runner_name)))


def _run_holding(machine: Machine, _: Timer) -> int | None:
    return machine.claim.run_id if machine.claim else None


def _run_unsettled(machine: Machine, timer: Timer) -> int | None:
    claim, ended_at = machine.claim, machine.use.job_ended_at
    if claim and ended_at and not settled(machine) and timer.reached(ended_at + SETTLE_WITHIN_S):
        return claim.run_id
    return None
