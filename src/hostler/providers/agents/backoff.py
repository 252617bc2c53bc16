"""A host that fails to start machines rests, for longer each time, and is probed with one.

A failure counts against the host only for that machine's pool, whose image or script may be the
cause. A host that is merely full rests for every pool, or for the one whose shape does not fit.
That rest is cut short when any of its machines ends, and is over as soon as a probe has been made.
"""

from collections.abc import Collection
from dataclasses import dataclass

import structlog

from hostler.core.backoff import Exponential
from hostler.core.lifecycle.backoff import STALE_AFTER_S
from hostler.core.model.machines import Launch
from hostler.core.ports import Clock
from hostler.guest.protocol import Report, Signal

RETRY = Exponential(first_s=2, longest_s=300)
EVERY_POOL = ""


log = structlog.get_logger()


@dataclass
class Rest:
    pool: str
    reason: str
    failed_at: float
    until: float
    waves: int  # machines that were launched together fail together, and count once
    for_room: bool
    lifted: bool = False  # it holds nothing back, but a relapse goes on from `waves`

    def is_probe(self, attempt: "Launch | _Attempt") -> bool:
        return self.pool in (EVERY_POOL, attempt.pool) and attempt.created_at > self.failed_at


@dataclass
class _Attempt:
    pool: str
    created_at: float
    worked: bool = False


class Rests:
    """One host's. They are not stored: a new coordinator finds out again."""

    def __init__(self, agent: str, clock: Clock) -> None:
        self._agent = agent
        self._clock = clock
        self._rests: dict[str, Rest] = {}
        self._attempts: dict[str, _Attempt] = {}  # by instance, for as long as it exists

    def current(self, pool: str | None = None) -> list[Rest]:
        """Return those that hold back one pool, or any."""
        if not self._rests:  # every pass asks about every host, for every pool
            return []
        rests = (rest for rest in self._rests.values() if not rest.lifted)
        return [rest for rest in rests if pool is None or rest.pool in (EVERY_POOL, pool)]

    def may_probe(self, rest: Rest, unresolved: Collection[Launch]) -> bool:
        probing = any(map(rest.is_probe, self._attempts.values()))
        return self._clock() >= rest.until and not (probing or any(map(rest.is_probe, unresolved)))

    def failed(self, pool: str, created_at: float, reason: str, *, for_room: bool = False) -> None:
        now, last = self._clock(), self._rests.get(pool)
        if last and not last.lifted and created_at <= last.failed_at:
            return
        waves = last.waves + 1 if last and created_at < last.until + STALE_AFTER_S else 1
        rest_s = RETRY.delay_s(waves)
        self._rests[pool] = Rest(pool, reason, now, now + rest_s, waves, for_room)
        log.warning(
            "agent is resting", agent=self._agent, pool=pool or "all", for_s=rest_s, error=reason
        )

    def started(self, instance_id: str, launch: Launch) -> None:
        self._attempts.setdefault(instance_id, _Attempt(launch.pool, launch.created_at))
        for rest in self.current(launch.pool):
            if rest.for_room and rest.is_probe(launch):
                del self._rests[rest.pool]

    def heard(self, instance_id: str, report: Report) -> None:
        """A boot is not proof enough: the host may have no way to GitHub."""
        if (attempt := self._attempts.get(instance_id)) is None:
            return
        attempt.worked |= report.busy
        if (rest := self._rests.get(attempt.pool)) and rest.is_probe(attempt):
            rest.lifted |= report.signal is Signal.UD_REG_OK and not report.ending
            # A job that has only begun may yet find the runner's worker broken.

            if report.jobs and not (report.busy or report.worker_broken):
                del self._rests[attempt.pool]

    def gone(self, instance_id: str) -> None:
        """What the host lacked may be what this machine held, so it can be probed at once."""
        attempt = self._attempts.pop(instance_id, None)
        for rest in self.current():
            if rest.for_room or (attempt and attempt.worked and attempt.pool == rest.pool):
                rest.until = min(rest.until, self._clock())
