"""Stopping standbys once they are prepared, and starting those that have been called."""

from msgspec.structs import replace

from hostler.coordinator.machines.retiring import Retiring
from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core.model.errors import Refused
from hostler.core.model.machines import Machine, Status
from hostler.core.scheduler import standbys
from hostler.core.timer import Timer, spoken


class Switching:
    def __init__(self, ctx: Context, retiring: Retiring, backoffs: Backoffs) -> None:
        self._ctx = ctx
        self._backoffs = backoffs
        self._retiring = retiring
        self._index = ctx.records.machines.index(lambda machine, _: _switch_due(machine))

    def step(self, timer: Timer) -> None:
        for verb, machines in self._index.by_group(timer).items():
            for machine_id in machines:
                key = f"{verb} standby", machine_id
                self._ctx.work_queue.ensure(key, self._switch, machine_id, verb)

    async def _switch(self, machine_id: str, verb: str) -> None:
        await self._ctx.records.saved()
        if not (machine := self._still_due(machine_id, verb)):
            return
        assert machine.instance is not None
        provider = self._ctx.providers[machine.provider]
        try:
            await (provider.stop if verb == "stop" else provider.start)(machine.instance)
        except Refused as refusal:
            if machine := self._still_due(machine_id, verb):
                self._retiring.terminate(machine, Status.FAILED, f"it did not {verb}: {refusal}")
        else:
            if machine := self._still_due(machine_id, verb):
                self._switched(machine)

    def _still_due(self, machine_id: str, verb: str) -> Machine | None:
        machine = self._ctx.records.machines.live.get(machine_id)
        return machine if machine and _switch_due(machine) == verb else None

    def _switched(self, machine: Machine) -> None:
        assert machine.standby is not None
        ctx, now = self._ctx, self._ctx.clock()
        if machine.starting:
            ctx.records.put(replace(machine, standby=replace(machine.standby, started_at=now)))
        elif now >= standbys.replacement_due_at(machine):  # as each of its successors would be
            reason = (
                f"it took {spoken(now - machine.created_at)} to make, which leaves too little of "
                f"max_age ({spoken(machine.limits.max_age_s)}); raise max_age"
            )
            self._retiring.terminate(machine, Status.FAILED, reason)
        else:
            standby = replace(machine.standby, stopped_at=now)
            ctx.records.put(replace(machine, standby=standby, reason="stopped until a job comes"))
            self._backoffs.note_standby_made(machine.pool)


def _switch_due(machine: Machine) -> str | None:
    if machine.standby is None:
        return None
    if machine.status is Status.STANDBY and machine.standby.stopped_at is None:
        return "stop"
    return "start" if machine.awaits_start else None
