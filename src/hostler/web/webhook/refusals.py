"""Telling the operator of refused deliveries. Anybody can cause one, so it says little."""

import math

import structlog

from hostler.core.ports import Clock

log = structlog.get_logger()

WARN_EVERY_S = 60
SHOWN_FOR_S = 600


class Refusals:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._why = ""
        self._refused_at = self._warned_at = -math.inf

    def note(self, why: str) -> None:
        self._why, self._refused_at = why, self._clock()
        if self._refused_at - self._warned_at >= WARN_EVERY_S:
            self._warned_at = self._refused_at
            log.warning("refused a webhook", why=why)

    def clear(self) -> None:
        self._refused_at = -math.inf

    def problems(self) -> list[str]:
        if self._clock() - self._refused_at >= SHOWN_FOR_S:
            return []
        return [f"A webhook was refused, so its job waits for a poll. {self._why}"]
