"""Removing runners and ending instances, once `hostler.core.lifecycle.retirement` allows it."""

from collections.abc import Mapping

from hostler.coordinator.machines.recorder import Recorder
from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle import events as on
from hostler.core.lifecycle import retirement
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.errors import Unavailable
from hostler.core.model.machines import Machine, Runner
from hostler.core.ports import Removal
from hostler.core.timer import Timer


def runner_work_key(machine: Machine) -> tuple[str, str]:
    """Registering and removing share a key, so that neither can overtake the other."""
    return "update the runner", machine.id


class Retiring:
    def __init__(self, ctx: Context, recorder: Recorder) -> None:
        self._ctx = ctx
        self._recorder = recorder
        self._liveness: Mapping[str, Liveness] = {}
        self._index = ctx.records.machines.index(
            lambda machine, _: retirement.has_steps_left(machine), lingering=True
        )

    async def remove(self, runner: Runner) -> None:
        """Return once its registration is gone. For a busy runner, raise `Unavailable`."""
        if await self._ctx.runners.remove(runner) is Removal.BUSY:
            raise Unavailable(f"GitHub says that runner {runner.name} is busy, so it stays.")

    def step(self, liveness: Mapping[str, Liveness], timer: Timer) -> None:
        self._liveness = liveness
        for machine in self._index.all(timer):
            if self._may_deregister(machine):
                self._ctx.work_queue.ensure(runner_work_key(machine), self._deregister, machine.id)
            if retirement.may_end(machine, self._ctx.records.launches.live):
                self._ctx.work_queue.ensure(("end machine", machine.id), self._end, machine)

    def _may_deregister(self, machine: Machine) -> bool:
        return retirement.may_deregister(machine, self._liveness.get(machine.id))

    async def _deregister(self, machine_id: str) -> None:
        records = self._ctx.records
        await records.saved()
        machine = records.machines.get(machine_id)
        if not (machine and machine.runner and self._may_deregister(machine)):
            return
        await self.remove(machine.runner)
        if machine := records.machines.get(machine_id):
            self._recorder.record(machine, on.RunnerRemoved())

    async def _end(self, machine: Machine) -> None:
        await self._ctx.records.saved()
        if machine.instance and machine.id in self._ctx.records.machines.live:
            await self._ctx.providers[machine.provider].end(machine.instance)
        if current := self._ctx.records.machines.live.get(machine.id):
            self._recorder.record(current, on.Closed(confirmed=True))
