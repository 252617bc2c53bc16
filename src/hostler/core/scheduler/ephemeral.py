"""Sharing out the machines that could take a job: to queued jobs first, then as spares."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hostler.core.model.actions import Action, Need, Register
from hostler.core.model.machines import Machine, Status
from hostler.core.model.pools import Pool
from hostler.core.model.reasons import Reason, Why
from hostler.core.model.scope import Scope

_READINESS = {Status.RUNNING: 0, Status.REGISTERING: 1, Status.IDLE: 2, Status.PENDING: 3}


class EphemeralAllocator:
    def __init__(self, pool: Pool, available: list[Machine]) -> None:
        self._pool = pool
        self.surplus = sorted(available, key=self._worth)
        self.actions: list[Action] = []
        self.kept = 0
        self.lacking: list[Need] = []
        self._runners: Counter[Scope] = Counter()

    def fill(self, wanted: Mapping[Scope, int], slots: int, spares: Sequence[Need]) -> None:
        unserved = Counter(wanted)
        slots -= self._keep_runners(slots, unserved)
        bare = [machine for machine in reversed(self.surplus) if machine.runner is None]
        self.surplus = [machine for machine in self.surplus if machine.runner is not None]

        for scope in list(unserved.elements())[:slots]:
            self._supply(bare, Need(scope), Why.JOB_QUEUED())
            slots -= 1
        slots -= self._keep_runners(slots, Counter({need.scope: slots for need in spares}))
        for _ in range(slots):
            need = min(spares, key=lambda need: self._runners[need.scope])
            self._supply(bare, need, Why.SPARE_WANTED())
        self.surplus += bare

    def _worth(self, machine: Machine) -> tuple[object, ...]:
        """Keep what has booted, then the preferred provider's, then the readiest and the oldest."""
        providers = (*self._pool.providers, machine.provider)
        return (
            machine.status is Status.PENDING,
            providers.index(machine.provider),
            _READINESS[machine.status],
            machine.since,
            machine.id,
        )

    def _keep_runners(self, slots: int, quota: Counter[Scope]) -> int:
        """Keep machines that already have a runner in a scope with quota. Return how many."""
        kept, rest = 0, []
        for machine in self.surplus:
            if machine.runner and kept < slots and quota[machine.runner.scope] > 0:
                quota[machine.runner.scope] -= 1
                self._runners[machine.runner.scope] += 1
                kept += 1
            else:
                rest.append(machine)
        self.surplus = rest
        self.kept += kept
        return kept

    def _supply(self, bare: list[Machine], need: Need, reason: Reason) -> None:
        self._runners[need.scope] += 1
        if not bare:
            self.lacking.append(need)
            return
        machine = bare.pop()
        self.kept += 1
        if machine.status is Status.IDLE and not need.unregistered:
            self.actions.append(Register(machine.id, need, reason))
