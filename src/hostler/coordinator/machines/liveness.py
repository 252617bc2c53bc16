"""What guests and providers say about machines, and what their silence means.

A job can forge its own machine's reports. So a report changes only that machine's record, and
moves its deadline at most once.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from hostler.coordinator.machines.retiring import Retiring
from hostler.coordinator.runtime.context import Context
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core.lifecycle import progress
from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import Machine, Status
from hostler.core.ports import Gone, Heard
from hostler.core.timer import Timer
from hostler.guest.protocol import Report

MISSED_HEARTBEATS = 6
MIN_SILENCE_S = 10
# A guest whose reports change faster than this is heard at this pace: the latest one stands.

CHANGE_EVERY_S, CHANGES_AT_ONCE = 0.5, 200


class _Last(Struct):
    at: float
    report: Report | None = None
    gone: Gone | None = None
    applied: Report | None = None
    paced_to: float = 0


class _Place(Struct, frozen=True):
    """Whether its mailboxes can be read, and since when that has been so."""

    readable: bool
    since: float


class Reports:
    def __init__(self, ctx: Context, retiring: Retiring, backoffs: Backoffs) -> None:
        self._ctx = ctx
        self._backoffs = backoffs
        self._retiring = retiring
        self._silence_s = max(MISSED_HEARTBEATS * ctx.config.timing.heartbeat_s, MIN_SILENCE_S)
        # By instance, since news can come before the launch's answer has bound it to a machine.

        self._last: dict[str, _Last] = {}
        self._places: dict[tuple[str, str], _Place] = {}  # by provider and place
        self._by_place = ctx.records.machines.index(lambda machine, _: _place_of(machine))
        self._unheard = ctx.records.machines.index(self._liveness_of)
        self._liveness: dict[str, Liveness] = {}
        self._began = ctx.clock()

    def latest(self, machine: Machine) -> Report | None:
        last = self._last.get(machine.instance.id) if machine.instance else None
        return last.report if last else None

    def hear(self, news: Heard | Gone) -> None:
        now = self._ctx.clock()
        last = self._last.setdefault(news.instance_id, _Last(now))
        machine = self._ctx.records.machine_of(news.instance_id)
        if isinstance(news, Heard):
            before, last.at, last.report = last.applied, now, news.report
            plain = before and vars(before) | {"seq": news.report.seq} == vars(news.report)
            if plain and not (machine and machine.id in self._liveness):
                return
        if machine:
            self._ctx.records.machines.invalidate(machine.id)
        if isinstance(news, Gone):
            last.gone = news
        elif last.paced_to > now + CHANGES_AT_ONCE * CHANGE_EVERY_S:
            last.applied = None  # so that the next is news, whatever it says
            return
        else:
            last.applied, last.paced_to = news.report, max(last.paced_to, now) + CHANGE_EVERY_S
        self.apply(news.instance_id)
        self._ctx.wake.set()

    def apply(self, instance_id: str) -> None:
        """Bring an instance's machine up to date with the last that was heard of it."""
        last, machine_of = self._last.get(instance_id), self._ctx.records.machine_of
        if last and last.report and (machine := machine_of(instance_id)):
            self._reported(machine, last.report)
        if last and last.gone and (machine := machine_of(instance_id)):
            self._vanished(machine, last.gone, watched=last.report is not None)

    def liveness(self, timer: Timer) -> dict[str, Liveness]:
        """By id, the machines that are not simply being heard."""
        self._review_places(timer)
        before, unheard = self._liveness, self._unheard.by_group(timer)
        self._liveness = {key: liveness for liveness in unheard for key in unheard[liveness]}
        for key in before | self._liveness:
            if before.get(key) is not self._liveness.get(key):
                self._ctx.records.machines.invalidate(key)
        return self._liveness

    def _review_places(self, timer: Timer) -> None:
        """No news need say that a place has gone out of reach, so every pass asks about each."""
        before, self._places = self._places, {}
        for key, machines in self._by_place.by_group(timer).items():
            machine, known = next(iter(machines.values())), before.get(key)
            assert machine.instance is not None
            since = self._ctx.providers[machine.provider].readable_since(machine.instance)
            if since is not None:
                self._places[key] = _Place(True, max(since, self._began))
            else:
                self._places[key] = (
                    known if known and not known.readable else _Place(False, timer.now)
                )
            if self._places[key] != known:
                for machine_id in machines:
                    self._unheard.invalidate(machine_id)

    def _liveness_of(self, machine: Machine, timer: Timer) -> Liveness | None:
        if not (machine.instance and (key := _place_of(machine))):
            return None
        place, last = self._places[key], self._last.get(machine.instance.id)
        if not place.readable:
            lasting = timer.reached(place.since + self._silence_s)
            return Liveness.UNREACHABLE if lasting else Liveness.AWAITED
        heard_at = last.at if last else machine.since
        # On a whole second, so that one pass sees to many machines, nearly all heard by then.

        due_at = math.ceil(max(place.since, heard_at) + self._silence_s)
        if heard_at < place.since and not timer.reached(due_at):
            return Liveness.AWAITED
        return (
            Liveness.SILENT if _owes_heartbeats(machine, last) and timer.reached(due_at) else None
        )

    def may_be_alive(self, instance_id: str) -> bool:
        """Whether its guest has not fallen silent. One yet to boot has boot_timeout instead."""
        machine = self._ctx.records.machine_of(instance_id)
        if machine is None or machine.stopped:
            return False
        return self._liveness.get(machine.id) is not Liveness.SILENT

    def forget_strangers(self) -> None:
        """Drop old news of instances that no machine is bound to."""
        horizon = self._ctx.clock() - 10 * self._silence_s
        self._last = {
            instance_id: last
            for instance_id, last in self._last.items()
            if last.at > horizon or self._ctx.records.machine_of(instance_id)
        }

    def _reported(self, machine: Machine, report: Report) -> None:
        if report.log:
            machine = replace(machine, log=report.log)
        if machine.status is Status.TERMINATING:
            self._ctx.records.put(machine)
            return
        now = self._ctx.clock()
        before, machine = machine, progress.advanced(machine, report, now)
        if progress.is_final(report):
            self._retiring.terminate(machine, *progress.outcome(machine, report, now))
        elif machine.in_stock and report.resumed:  # a guest resumes only once
            self._retiring.terminate(machine, Status.RETIRED, "something else started it")
        else:
            self._ctx.records.put(machine)
            if before.starting and not machine.starting:
                self._backoffs.note_standby_started(machine.pool)

    def _vanished(self, machine: Machine, gone: Gone, *, watched: bool) -> None:
        machine = replace(machine, log=machine.log or gone.log)
        if machine.status is Status.TERMINATING:
            self._ctx.records.put(machine)
            return
        started = machine.job_started_at is not None
        detail = f": {gone.detail}" if gone.detail else ""
        machine = replace(machine, lost=f"its instance vanished{detail}")
        if machine.job_status is JobStatus.COMPLETED and not machine.termination:
            outcome, reason = Status.COMPLETED, "its job ended"
        elif machine.interrupted:
            outcome, reason = progress.interruption(machine)
        elif machine.termination and not machine.busy:
            outcome, reason = machine.termination.status, machine.termination.reason
        elif watched or machine.status in (Status.PENDING, Status.STANDBY):
            when = "during its job" if started else "while it had no job"
            outcome, reason = Status.FAILED, f"its instance vanished {when}{detail}"
        else:
            outcome = Status.COMPLETED if started else Status.RETIRED
            reason = "its instance ended while no coordinator was watching"
        self._retiring.terminate(machine, outcome, reason)


def _place_of(machine: Machine) -> tuple[str, str] | None:
    """Where we listen for it, if we do."""
    if machine.instance is None or machine.status is Status.TERMINATING:
        return None
    return machine.provider, machine.instance.place


def _owes_heartbeats(machine: Machine, last: _Last | None) -> bool:
    """The first word of a boot, be it a standby's second, is due only by that boot's deadline."""
    if machine.starting:
        return bool(last and last.report and last.report.resumed)
    if machine.status is Status.PENDING:
        return last is not None
    return machine.status is not Status.STANDBY
