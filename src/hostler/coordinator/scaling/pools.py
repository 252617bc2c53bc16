"""One pass over the pools: share out the queued jobs, plan each pool, record its actions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial

from msgspec import Struct
from msgspec.structs import replace

from hostler.coordinator.demand.polling import HURRY_EVERY_S, Polling
from hostler.coordinator.demand.routing import Routing
from hostler.coordinator.demand.runner_groups import RunnerGroups
from hostler.coordinator.demand.runs import Runs
from hostler.coordinator.demand.scale_sets import ScaleSetListener
from hostler.coordinator.machines.launching import Launching
from hostler.coordinator.machines.recorder import Recorder
from hostler.coordinator.machines.registering import Registering
from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core.lifecycle import events as on
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.actions import (
    Action,
    Continue,
    LaunchMachines,
    LaunchStandby,
    Register,
    Release,
    Retire,
    StartStandby,
    Terminate,
)
from hostler.core.model.jobs import Job
from hostler.core.model.machines import Machine
from hostler.core.model.pools import Limits, Pool
from hostler.core.scheduler import assignment, held_jobs
from hostler.core.scheduler.limits import LimitSource, lowest
from hostler.core.scheduler.plan import Plan, Snapshot, only_works, plan, servable
from hostler.core.timer import Timer

_NO_IDLING = Limits(idle_timeout_s=0)


class Decision(Struct, frozen=True):
    """A pool's last plan, and the queue that it was made for."""

    plan: Plan
    queue: Sequence[Job]
    waiting: int  # its length; or, for a scale set, what GitHub's count leaves
    closed: str = ""  # why the pool starts no more jobs


class PoolScaling:
    def __init__(
        self,
        ctx: Context,
        launching: Launching,
        registering: Registering,
        recorder: Recorder,
        polling: Polling,
        runs: Runs,
        listener: ScaleSetListener,
        runner_groups: RunnerGroups,
        backoffs: Backoffs,
        pool_limits: Sequence[LimitSource],
    ) -> None:
        self.decisions: dict[str, Decision] = {}
        self.taken: Mapping[int, Machine] = {}  # by queued job, the machine presumed to have it
        self._ctx = ctx
        self._backoffs = backoffs
        self._launching = launching
        self._registering = registering
        self._recorder = recorder
        self._polling = polling
        self._runs = runs
        self._listener = listener
        self._routing = Routing(ctx, runner_groups)
        self._limits = pool_limits
        self._liveness: Mapping[str, Liveness] = {}
        machines = ctx.records.machines
        self._machines = machines.index(self._group_of)
        self._working_for = machines.index(self._claim_worked_for)
        self._takers = machines.index(assignment.has_unnamed_job, lingering=True)

    def step(self, liveness: Mapping[str, Liveness], timer: Timer) -> None:
        self._liveness = liveness
        machines: dict[str, list[Machine]] = defaultdict(list)
        working: dict[str, dict[str, int]] = defaultdict(dict)
        for (name, working_on), filed in self._machines.by_group(timer).items():
            if working_on:
                working[name][working_on] = len(filed)
            else:
                machines[name] = list(filed.values())
        assigned = self._listener.waiting(liveness, timer)
        self._routing.review(self._listener.unoccupied(timer), timer)
        self._backoffs.step(timer)
        self._review_stalls(machines, timer)

        pools = self._ctx.pools
        seen = {
            name: Snapshot(
                machines=machines[name],
                working=sum(working[name].values()),
                working_on=working[name],
                working_for=self._working_for.by_group(timer),
                liveness=liveness,
                spec_hashes=self._ctx.spec_hashes[name],
                backoff=self._backoffs.of_pool(name),
                standby_failures=self._backoffs.of_standbys(name),
                runs=self._runs.known,
                pool_limit=lowest(pool_limit(pools[name], timer) for pool_limit in self._limits),
            )
            for name in pools
        }
        queues = self._queues(seen, timer)
        waiting: dict[str, Sequence[float]] = {
            name: [job.queued_at for job in queues[name]] for name in pools
        }
        waiting |= assigned
        crowded: set[str] = set()
        # Capacity that pools share goes to fixed sizes first, then to the oldest job.
        for pool in sorted(
            pools.values(), key=lambda p: _precedence(p, seen[p.name], waiting[p.name])
        ):
            queue, capacities = queues[pool.name], self._launching.capacities(pool)
            count = len(waiting[pool.name])
            wanted = {pool.scopes[0]: count} if pool.scale_set else assignment.wanted(pool, queue)
            snapshot = replace(
                seen[pool.name], wanted=wanted, queue=queue, capacities=capacities, crowded=crowded
            )
            decided = self._plan(pool, snapshot, timer)
            self.decisions[pool.name] = Decision(decided, queue, count, snapshot.closed)
            if decided.lacks_capacity and decided.covered < count:
                after = self._launching.capacities(pool)
                crowded |= {provider for provider, capacity in after.items() if capacity.shared}

        # Orphans, and machines of pools that have left the file: finish their jobs, then go.
        for name in sorted(machines.keys() - pools.keys()):
            closed = Pool(name=name, labels=(), scopes=(), max=0, providers=(), limits=_NO_IDLING)
            self._plan(closed, Snapshot(machines=machines[name], liveness=liveness), timer)

    def _group_of(self, machine: Machine, timer: Timer) -> tuple[str, str | None]:
        """Its pool; and its provider, if it need only be counted."""
        return machine.pool, machine.provider if self._only_works(machine, timer) else None

    def _claim_worked_for(self, machine: Machine, timer: Timer) -> str | None:
        return machine.claim.label if machine.claim and self._only_works(machine, timer) else None

    def _only_works(self, machine: Machine, timer: Timer) -> bool:
        inherited = machine.id in self._ctx.records.inherited
        return machine.id not in self._liveness and only_works(machine, timer, inherited=inherited)

    def _queued(self, timer: Timer) -> list[Job]:
        """A scale set's are in its count instead."""
        return sorted(self._routing.demand(timer), key=assignment.urgency)

    def _review_stalls(self, machines: Mapping[str, Sequence[Machine]], timer: Timer) -> None:
        by_pool: dict[str, list[Job]] = defaultdict(list)
        for job in self._queued(timer):
            by_pool[job.pool].append(job)
        for name, jobs in by_pool.items():
            for job in held_jobs.review(jobs, machines.get(name, ()), timer):
                self._ctx.records.put(job)

    def _queues(self, seen: Mapping[str, Snapshot], timer: Timer) -> dict[str, list[Job]]:
        records, pools = self._ctx.records, self._ctx.pools
        queued = [job for job in self._queued(timer) if job.held_since is None]
        taken = assignment.presumed_taken(queued, self._takers.all(timer), pools, timer)
        self.taken = taken
        for job_id, machine in taken.items():
            if timer.reached((machine.job_started_at or 0) + HURRY_EVERY_S):
                self._polling.hurry(records.jobs.live[str(job_id)].repository, timer)

        def capacity_of(name: str) -> int:
            capacities = self._launching.capacities(pools[name])
            return servable(pools[name], replace(seen[name], capacities=capacities), timer.now)

        queues = assignment.assign(
            (job for job in queued if job.id not in taken),
            partial(self._pools_for, seen),
            cache(capacity_of),
        )
        for name, queue in queues.items():
            for job in queue:
                if job.pool != name:
                    records.put(replace(job, pool=name))
        return queues

    def _pools_for(self, seen: Mapping[str, Snapshot], job: Job) -> Sequence[Pool]:
        pools = self._routing.pools(job)
        return [pool for pool in pools if not seen[pool.name].closed] or pools

    def _plan(self, pool: Pool, snapshot: Snapshot, timer: Timer) -> Plan:
        decided = plan(pool, replace(snapshot, inherited=self._ctx.records.inherited), timer.now)
        timer.set_alarm(decided.wake_at)
        for action in decided.actions:
            self._record(pool, action, snapshot.queue, timer)
        return decided

    def _record(self, pool: Pool, action: Action, queue: Sequence[Job], timer: Timer) -> None:
        live = self._ctx.records.machines.live
        match action:
            case LaunchMachines():
                self._launching.launch_machines(pool, action, queue, timer)
            case LaunchStandby():
                self._launching.launch_standbys(pool, action, timer)
            case StartStandby():
                self._launching.start_standbys(action, queue)
            case Register(machine_id, need, reason):
                self._registering.register(live[machine_id], need, reason)
            case Continue(machine_id, reason):
                self._registering.carry_on(live[machine_id], reason)
            case Release(machine_id, reason):
                self._recorder.record(live[machine_id], on.Released(reason))
            case Retire(machine_id, outcome, reason):
                self._recorder.record(live[machine_id], on.Retired(outcome, reason))
            case Terminate(machine_id, outcome, reason):
                self._recorder.record(live[machine_id], on.Terminated(outcome, reason))


def _precedence(pool: Pool, seen: Snapshot, waiting_since: Sequence[float]) -> tuple[bool, float]:
    """Of a pool's jobs, the oldest that has no machine yet speaks for it."""
    unserved = waiting_since[sum(machine.available for machine in seen.machines) :]
    size = seen.working + sum(not machine.in_stock for machine in seen.machines)
    return size >= pool.min, unserved[0] if unserved else math.inf
