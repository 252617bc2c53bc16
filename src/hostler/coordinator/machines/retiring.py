"""Ending machines without killing jobs.

GitHub may hand an idle runner a job at any instant. So the registration goes first, which GitHub
refuses for a busy runner; then the guest confirms that it has no job; only then does the machine
end. Any evidence of work stops this where it stands.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core.lifecycle import claims
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.errors import Unavailable
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import NEXT, Machine, Runner, Status, Termination
from hostler.core.ports import Removal
from hostler.core.timer import Timer


def runner_work_key(machine: Machine) -> tuple[str, str]:
    """Registering and removing share a key, so that neither can overtake the other."""
    return "update the runner", machine.id


class Retiring:
    def __init__(self, ctx: Context, backoffs: Backoffs) -> None:
        self._ctx = ctx
        self._backoffs = backoffs
        self._liveness: Mapping[str, Liveness] = {}
        self._index = ctx.records.machines.index(_has_steps_left, lingering=True)

    def retire(self, machine: Machine, outcome: Status, reason: str) -> None:
        if machine.runner is None or machine.instance is None:
            self.terminate(machine, outcome, reason)
        else:
            self._ctx.records.put(self._with_termination(machine, outcome, reason))

    def release(self, machine: Machine, reason: str) -> None:
        """The same steps, but the guest cleans the machine and does not end it."""
        self._ctx.records.put(claims.released(machine, reason, self._ctx.clock()))

    def terminate(self, machine: Machine, outcome: Status, reason: str) -> None:
        machine = self._with_termination(machine, outcome, reason)
        self._ctx.records.put(machine.to(Status.TERMINATING, self._ctx.clock(), reason))

    def drain(self, machine: Machine) -> None:
        """A retiring machine has no registration: what is left is for its guest to confirm."""
        machine = replace(machine, runner=machine.runner and replace(machine.runner, removed=True))
        if Status.DRAINING in NEXT[machine.status]:
            machine = machine.to(Status.DRAINING, self._ctx.clock(), machine.reason)
        self._ctx.records.put(machine)

    async def remove(self, runner: Runner) -> None:
        """Return once its registration is gone. For a busy runner, raise `Unavailable`."""
        if await self._ctx.runners.remove(runner) is Removal.BUSY:
            raise Unavailable(f"GitHub says that runner {runner.name} is busy, so it stays.")

    def close(self, machine_id: str, *, confirmed: bool) -> None:
        """End a terminating machine's record. An instance that outlives it is an orphan."""
        if machine := self._ctx.records.machines.live.get(machine_id):
            assert machine.termination is not None
            doubt = "" if confirmed else "; its provider never confirmed that the instance is gone"
            reason = machine.termination.reason + doubt
            self._ctx.records.put(machine.to(machine.termination.status, self._ctx.clock(), reason))

    def step(self, liveness: Mapping[str, Liveness], timer: Timer) -> None:
        self._liveness = liveness
        for machine in self._index.all(timer):
            if self._may_deregister(machine):
                self._ctx.work_queue.ensure(runner_work_key(machine), self._deregister, machine.id)
            # An unresolved launch may yet give the machine an instance to end.

            launched = machine.instance or machine.launch_id not in self._ctx.records.launches.live
            if machine.status is Status.TERMINATING and launched:
                self._ctx.work_queue.ensure(("end machine", machine.id), self._end, machine)

    def _with_termination(self, machine: Machine, outcome: Status, reason: str) -> Machine:
        self._backoffs.note_ending(machine, outcome, reason)
        now = self._ctx.clock()
        return replace(machine, termination=Termination(outcome, reason, now), reason=reason)

    def _may_deregister(self, machine: Machine) -> bool:
        if not _runner_must_go(machine):
            return False
        if not machine.busy:
            return True
        # GitHub has been known to call a busy runner idle, and would then let us remove it.

        if machine.job_status is JobStatus.IN_PROGRESS:
            return False
        silent = self._liveness.get(machine.id) is Liveness.SILENT
        return silent or machine.overstays_since is not None

    async def _deregister(self, machine_id: str) -> None:
        records = self._ctx.records
        await records.saved()
        machine = records.machines.get(machine_id)
        if not (machine and machine.runner and self._may_deregister(machine)):
            return
        await self.remove(machine.runner)
        if machine := records.machines.get(machine_id):
            self.drain(machine)

    async def _end(self, machine: Machine) -> None:
        await self._ctx.records.saved()
        if machine.instance and machine.id in self._ctx.records.machines.live:
            await self._ctx.providers[machine.provider].end(machine.instance)
        self.close(machine.id, confirmed=True)


def _runner_must_go(machine: Machine) -> bool:
    return machine.leaving and machine.runner is not None and not machine.runner.removed


def _has_steps_left(machine: Machine, _: Timer) -> bool:
    return machine.status is Status.TERMINATING or _runner_must_go(machine)
