"""Recording what happens to a machine: apply the event, tell the back-offs, store the result."""

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core import lifecycle
from hostler.core.lifecycle.events import Event, Reported, Retired, StandbyStopped, Terminated
from hostler.core.model.machines import Machine


class Recorder:
    def __init__(self, ctx: Context, backoffs: Backoffs) -> None:
        self._ctx = ctx
        self._backoffs = backoffs

    def record(self, machine: Machine, event: Event) -> None:
        now = self._ctx.clock()
        changed = lifecycle.apply(machine, event, now)
        if isinstance(event, Retired | Terminated):
            self._backoffs.note_ending(machine, event.outcome, event.reason)
        elif ending := lifecycle.consequence(changed, event, now):
            self.record(changed, ending)
            return
        elif isinstance(event, StandbyStopped):
            self._backoffs.note_standby_made(machine.pool)
        elif isinstance(event, Reported) and machine.starting and not changed.starting:
            self._backoffs.note_standby_started(machine.pool)
        self._ctx.records.put(changed)
