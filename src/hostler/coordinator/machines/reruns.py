"""Finding out whether a job that was cut short lost its machine, and running it again.

GitHub re-runs one job at a time, only of a finished run and only by its id in the latest attempt.
So a request that is repeated, after a crash or a lost reply, is refused and runs nothing twice.
"""

from collections.abc import Mapping

import structlog
from msgspec.structs import replace

from hostler.coordinator.machines.recorder import Recorder
from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle import events as on
from hostler.core.lifecycle import interruptions
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.lifecycle.interruptions import Interruption
from hostler.core.model.errors import Refused
from hostler.core.model.jobs import Job
from hostler.core.model.machines import Machine, Status
from hostler.core.model.reasons import Reason, Why
from hostler.core.timer import Timer, spoken

log = structlog.get_logger()

EVIDENCE_WITHIN_S = 600
LOOK_EVERY_S = 30
RERUN_WITHIN_S = 24 * 3600

_UNHEARD = {
    Liveness.SILENT: Why.SILENT(),
    Liveness.UNREACHABLE: Why.UNREACHABLE(),
}
_DONE = "Hostler has re-run it."


class Reruns:
    def __init__(self, ctx: Context, recorder: Recorder) -> None:
        self._ctx = ctx
        self._recorder = recorder
        self._looked_at: dict[int, float] = {}  # by run

    def step(self, liveness: Mapping[str, Liveness], timer: Timer) -> None:
        ctx, turns = self._ctx, dict[int, Interruption]()
        live = ctx.records.interruptions.live.values()
        for interruption in sorted(live, key=lambda each: each.created_at):
            if interruption.cause:
                turns.setdefault(interruption.run_id, interruption)
            elif self._has_evidence(interruption, liveness, timer):
                ctx.work_queue.ensure(
                    ("judge a lost job", interruption.id), self._judge, interruption
                )
        self._looked_at = {run_id: self._looked_at.get(run_id, 0) for run_id in turns}
        for run_id, interruption in turns.items():
            if timer.reached(self._looked_at[run_id] + LOOK_EVERY_S):
                ctx.work_queue.ensure(
                    ("re-run a job of run", str(run_id)), self._rerun, interruption.id
                )

    def _has_evidence(
        self, interruption: Interruption, liveness: Mapping[str, Liveness], timer: Timer
    ) -> bool:
        """Whether the machine's record now says all that it is going to."""
        machine_id = self._ctx.machine_id_in(interruption.runner_name)
        machine = self._ctx.records.machines.live.get(machine_id)
        if not (machine and _held(machine, interruption)) or machine.status is Status.TERMINATING:
            return True
        if machine.id not in liveness:
            return timer.reached(interruption.created_at + EVIDENCE_WITHIN_S)
        if lost := _UNHEARD.get(liveness[machine.id]):
            self._recorder.record(machine, on.LostWithJob(lost))
        return bool(lost)

    async def _judge(self, interruption: Interruption) -> None:
        ctx = self._ctx
        machine = await ctx.recall(Machine, ctx.machine_id_in(interruption.runner_name))
        if not (
            machine and _held(machine, interruption) and (cause := interruptions.cause(machine))
        ):
            ctx.records.put(replace(interruption, ended_at=ctx.clock()))
            return
        self._recorder.record(machine, on.BlamedForJob())
        pool = ctx.pools.get(interruption.pool)
        wanted = pool is not None and pool.rerun_interrupted
        rerun = "It will be re-run once its run has finished." if wanted else ""
        await self._note(interruption, interruption=cause, rerun=rerun)
        await ctx.records.saved()  # A crash must not close the record with the job unmarked.
        ctx.records.put(
            replace(interruption, cause=cause, ended_at=None if wanted else ctx.clock())
        )

    async def _rerun(self, interruption_id: str) -> None:
        ctx = self._ctx
        interruption = ctx.records.interruptions.live[interruption_id]
        self._looked_at[interruption.run_id] = ctx.clock()
        if outcome := await self._rerun_if_allowed(interruption):
            log.info(
                "lost job settled", job=interruption.job_id, run=interruption.run_id, rerun=outcome
            )
            await self._note(interruption, rerun=outcome)
            interruption = ctx.records.interruptions.live[interruption_id]
            ctx.records.put(replace(interruption, ended_at=ctx.clock()))

    async def _rerun_if_allowed(self, interruption: Interruption) -> str:
        """Return what came of it, for the job's record; or "" to look again later."""
        ctx = self._ctx
        if ctx.clock() - interruption.created_at >= RERUN_WITHIN_S:
            return f"GitHub confirmed no re-run within {spoken(RERUN_WITHIN_S)}."
        run = await ctx.jobs.read_run(interruption.repository, interruption.run_id)
        if run is None or not run.completed:
            return ""
        jobs = await ctx.jobs.of_attempts(interruption.repository, interruption.run_id)
        if (job := interruptions.standing(interruption, jobs)) is None:
            return _DONE if interruption.asked else "Another attempt has already run it again."
        if run.cancelled:
            return "It is not re-run, because its run was cancelled."
        if interruptions.lost_before(interruption, jobs):
            return "It is not re-run, because an earlier attempt at it was cut short too."
        if await ctx.jobs.has_newer_run(interruption.repository, interruption.run_id):
            return "It is not re-run, because its workflow has a newer run on that branch."
        ctx.records.put(replace(interruption, asked=True))
        await ctx.records.saved()
        try:
            return _DONE if await ctx.jobs.rerun(interruption.repository, job.id) else ""
        except Refused as refusal:
            await self._note(interruption, rerun=f"Its re-run is refused so far. {refusal}")
            raise

    async def _note(self, about: Interruption, **changes: Reason | str) -> None:
        if job := await self._ctx.recall(Job, str(about.job_id)):
            self._ctx.records.put(replace(job, **changes))


def _held(machine: Machine, interruption: Interruption) -> bool:
    """Whether this was its last job. A reused machine may have gone on, and been lost later."""
    return not machine.use.runners or machine.job_id == interruption.job_id
