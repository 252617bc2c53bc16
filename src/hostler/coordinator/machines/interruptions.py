"""Finding out whether a job that was cut short lost its machine, and running it again.

GitHub re-runs one job at a time, only of a finished run and only by its id in the latest attempt.
So a request that is repeated, after a crash or a lost reply, is refused and runs nothing twice.
"""

from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from hostler.coordinator.machines.retiring import Retiring
from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle import interruptions
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.lifecycle.interruptions import Interruption
from hostler.core.model.errors import Refused
from hostler.core.model.jobs import Job
from hostler.core.model.machines import Machine, Status
from hostler.core.timer import Timer, spoken

log = structlog.get_logger()


EVIDENCE_WITHIN_S = 600
LOOK_EVERY_S = 30
RERUN_WITHIN_S = 24 * 3600


_UNHEARD = {
    Liveness.SILENT: "its heartbeat stopped",
    Liveness.UNREACHABLE: "its host went out of reach",
}
_DONE = "Hostler has re-run it."


class Interruptions:
    def __init__(self, ctx: Context, retiring: Retiring) -> None:
        self._ctx = ctx
        self._retiring = retiring
        self._looked_at: dict[int, float] = {}  # by run

    def step(self, liveness: Mapping[str, Liveness], timer: Timer) -> None:
        ctx, turns = self._ctx, dict[int, Interruption]()
        for loss in sorted(
            ctx.records.interruptions.live.values(), key=lambda loss: loss.created_at
        ):
            if loss.cause:
                turns.setdefault(loss.run_id, loss)
            elif self._has_evidence(loss, liveness, timer):
                ctx.work_queue.ensure(("judge a lost job", loss.id), self._judge, loss)
        self._looked_at = {run_id: self._looked_at.get(run_id, 0) for run_id in turns}
        for run_id, loss in turns.items():
            if timer.reached(self._looked_at[run_id] + LOOK_EVERY_S):
                ctx.work_queue.ensure(("re-run a job of run", str(run_id)), self._rerun, loss.id)

    def _has_evidence(
        self, loss: Interruption, liveness: Mapping[str, Liveness], timer: Timer
    ) -> bool:
        """Whether the machine's record now says all that it is going to."""
        machine = self._ctx.records.machines.live.get(self._ctx.machine_id_in(loss.runner_name))
        if machine is None or machine.status is Status.TERMINATING or not _held(machine, loss):
            return True
        if machine.id not in liveness:
            return timer.reached(loss.created_at + EVIDENCE_WITHIN_S)
        if lost := _UNHEARD.get(liveness[machine.id]):
            # GitHub has given its job up, so the guest's last word is no longer evidence of work.

            machine = replace(machine, lost=lost, guest_busy=False)
            if not (machine.termination and machine.termination.reason == f"{lost} during its job"):
                self._retiring.retire(machine, Status.FAILED, f"{lost} during its job")
        return bool(lost)

    async def _judge(self, loss: Interruption) -> None:
        ctx = self._ctx
        machine = await ctx.recall(Machine, ctx.machine_id_in(loss.runner_name))
        if not (machine and _held(machine, loss) and (cause := interruptions.cause(machine))):
            ctx.records.put(replace(loss, ended_at=ctx.clock()))
            return
        ctx.records.put(interruptions.blamed(machine))
        pool = ctx.pools.get(loss.pool)
        wanted = pool is not None and pool.rerun_interrupted
        rerun = "It will be re-run once its run has finished." if wanted else ""
        await self._note(loss, interruption=cause, rerun=rerun)
        await ctx.records.saved()  # or a crash could leave the loss closed, and the job unmarked
        ctx.records.put(replace(loss, cause=cause, ended_at=None if wanted else ctx.clock()))

    async def _rerun(self, loss_id: str) -> None:
        ctx = self._ctx
        loss = ctx.records.interruptions.live[loss_id]
        self._looked_at[loss.run_id] = ctx.clock()
        if outcome := await self._attempt(loss):
            log.info("lost job settled", job=loss.job_id, run=loss.run_id, rerun=outcome)
            await self._note(loss, rerun=outcome)
            ctx.records.put(replace(ctx.records.interruptions.live[loss_id], ended_at=ctx.clock()))

    async def _attempt(self, loss: Interruption) -> str:
        """Return what came of it, for the job's record; or "" to look again later."""
        ctx = self._ctx
        if ctx.clock() - loss.created_at >= RERUN_WITHIN_S:
            return f"GitHub confirmed no re-run within {spoken(RERUN_WITHIN_S)}."
        run = await ctx.jobs.read_run(loss.repository, loss.run_id)
        if run is None or not run.completed:
            return ""
        jobs = await ctx.jobs.of_attempts(loss.repository, loss.run_id)
        if (job := interruptions.standing(loss, jobs)) is None:
            return _DONE if loss.asked else "Another attempt has already run it again."
        if run.cancelled:
            return "It is not re-run, because its run was cancelled."
        if interruptions.lost_before(loss, jobs):
            return "It is not re-run, because an earlier attempt at it was cut short too."
        if await ctx.jobs.has_newer_run(loss.repository, loss.run_id):
            return "It is not re-run, because its workflow has a newer run on that branch."
        ctx.records.put(replace(loss, asked=True))
        await ctx.records.saved()
        try:
            return _DONE if await ctx.jobs.rerun(loss.repository, job.id) else ""
        except Refused as refusal:
            await self._note(loss, rerun=f"Its re-run is refused so far. {refusal}")
            raise

    async def _note(self, loss: Interruption, **changes: str) -> None:
        if job := await self._ctx.recall(Job, str(loss.job_id)):
            self._ctx.records.put(replace(job, **changes))


def _held(machine: Machine, loss: Interruption) -> bool:
    """Whether this was its last job. A reused machine may have gone on, and been lost later."""
    return not machine.use.runners or machine.job_id == loss.job_id
