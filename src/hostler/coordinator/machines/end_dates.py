"""When an instance went off, if the news of that came after a break in our listening.

Neither a guest's last report nor a provider says when. And a call to end or stop an instance
succeeds just as well if it has been off all night.
"""

from collections.abc import Container

from msgspec import Struct

from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle.deadlines import guest_wait_s
from hostler.core.lifecycle.orders import as_told_by
from hostler.core.model.machines import Machine, Status, Unseen
from hostler.guest.protocol import Report

# A shorter absence is charged as it comes, since a guess at what happened in it is no better.
OUTAGE_S = 30
# Reports that were kept for us arrive within this long of the first, and may be of any age.
BACKLOG_S = 2
# An instance that went with no last word is found out by its silence, or by the sweeps.
FINDS_OUT_WITHIN_S = 300


class _Signs(Struct):
    resumed_at: float  # when reports began to come, or came again after a silence
    alive_at: float = 0  # when a report last came that was surely new


class EndDates:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._began = ctx.clock()
        self._signs: dict[str, _Signs] = {}  # by instance

    def hear(self, instance_id: str, report: Report, *, after_silence: bool) -> None:
        now = self._ctx.clock()
        signs = self._signs.setdefault(instance_id, _Signs(now))
        if after_silence:
            signs.resumed_at = now
        elif now - signs.resumed_at > BACKLOG_S and not report.ending:
            signs.alive_at = now

    def is_alive(self, instance_id: str) -> bool:
        """Whether the report that has just come was surely new."""
        signs = self._signs[instance_id]
        return signs.alive_at > max(signs.resumed_at, self._ctx.absences.resumed_at)

    def left_at(self, machine: Machine) -> float | None:
        """When the outage began, if it has not been heard since one and its record lacks that."""
        if machine.stopped or machine.unseen or _unheard_since(machine):
            return None
        unseen = self.unseen(machine)
        return unseen.since if unseen else None

    def keep_only(self, instance_ids: Container[str]) -> None:
        self._signs = {key: signs for key, signs in self._signs.items() if key in instance_ids}

    def unseen(self, machine: Machine) -> Unseen | None:
        """What is known of the end of an instance that is now off. None: it has just gone off."""
        if machine.instance is None:
            return None
        ctx, now = self._ctx, self._ctx.clock()
        signs = self._signs.get(machine.instance.id)
        alive_at = (signs and signs.alive_at) or self._on_before_this_term(machine)
        left_at = _unheard_since(machine) or ctx.absences.first_after(alive_at)
        readable_since = ctx.providers[machine.provider].readable_since(machine.instance)
        if left_at is None and (readable_since or now) > alive_at:
            left_at = alive_at
        if not left_at or now - left_at <= OUTAGE_S:
            return None
        back_at = max(ctx.absences.returned_at, readable_since or now)
        return Unseen(left_at, self._wait_s(machine, left_at, back_at), now)

    def _wait_s(self, machine: Machine, left_at: float, back_at: float) -> float:
        """How long its guest would have stayed. Nothing that we decided meanwhile reached it."""
        if machine.termination and machine.termination.since <= left_at:
            return 0
        ctx, as_told = self._ctx, as_told_by(machine, left_at)
        if not as_told.in_stock and _had_no_orders(machine, back_at):
            began = max(machine.made_at or 0, _asked_on_at(machine))
            grace_s = 2 * ctx.config.timing.watchdog_s
            return max(0, machine.limits.boot_timeout_s + grace_s - max(0, left_at - began))
        pool = ctx.pools.get(machine.pool)
        return guest_wait_s(as_told, fixed=bool(pool and pool.min))

    def _on_before_this_term(self, machine: Machine) -> float:
        """It was on when the last term ended, if that term had the time to find out."""
        wanted_at, returned_at = _asked_on_at(machine), self._ctx.absences.returned_at
        in_doubt = wanted_at < returned_at and self._began <= returned_at + FINDS_OUT_WITHIN_S
        # A term that has saved since the return has noted whom it had not heard, of those it knew.
        noted = self._ctx.last_stored > returned_at + BACKLOG_S
        bound_since = (machine.made_at or 0) >= self._began
        in_doubt = in_doubt and (bound_since or not noted)
        return wanted_at if in_doubt else max(wanted_at, self._began)


def _asked_on_at(machine: Machine) -> float:
    """A standby that was called before it was known to have stopped may have been long gone."""
    restarted = machine.standby is not None and machine.standby.stopped_at is not None
    return machine.wanted_at if restarted else machine.created_at


def _unheard_since(machine: Machine) -> float | None:
    """A silence from before a standby's start says nothing of its second life."""
    since = machine.unheard_since
    return since if since and since >= _asked_on_at(machine) else None


def _had_no_orders(machine: Machine, before: float) -> bool:
    """Orders come with its launch, or else answer the report that it has booted."""
    if machine.runner and machine.runner.issued_at and machine.runner.issued_at < before:
        return False
    age_s = round(before - machine.created_at, 3)
    steps = [step for age, step in machine.steps if age < age_s and step is not Status.TERMINATING]
    return not steps or steps[-1] is Status.PENDING
