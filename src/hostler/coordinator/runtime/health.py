"""Whether a replica is of any use: it can store webhooks, and something will act on them.

Anybody may ask, so a cause quotes nothing that an outside service or a bug has said.
"""

import asyncio
from collections.abc import Callable

import structlog

log = structlog.get_logger()

GRACE_S = 20  # Longer than a change of leader takes.


class Health:
    def __init__(self) -> None:
        self.checks: list[Callable[[], str]] = []  # Each gives a cause that holds now, or "".
        self._cause = ""
        self._unwell_at: float = 0
        self._logged = ""

    @property
    def cause(self) -> str:
        """Why the replica is unhealthy, or "" if it is not."""
        lasting = self._cause if self._cause and _now() >= self._unwell_at else ""
        cause = next(filter(None, (check() for check in self.checks)), lasting)
        if cause != self._logged:
            self._logged = cause
            if cause:
                log.error("unhealthy, and refusing webhooks", because=cause)
            else:
                log.info("healthy again")
        return cause

    def failing(self, cause: str, *, grace_s: float | None = None) -> None:
        """One failure after another keeps the earliest deadline, until `working`."""
        due_at = _now() + (GRACE_S if grace_s is None else grace_s)
        if not self._cause or due_at < self._unwell_at:
            self._unwell_at = due_at
        self._cause = cause
        _ = self.cause  # This logs it, even if nobody asks.

    def starting(self, cause: str, *, within_s: float) -> None:
        """As `failing`, for work that may yet succeed. It hides no failure that is known."""
        if not self._cause:
            self.failing(cause, grace_s=within_s)

    def working(self) -> None:
        self._cause = ""
        _ = self.cause


def _now() -> float:
    return asyncio.get_running_loop().time()
