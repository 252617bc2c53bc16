"""Runs that wait only for an approval. They pile up for 30 days, so not every poll reads each."""

from collections.abc import Sequence

from hostler.core.model.jobs import JobFact, JobStatus
from hostler.github.client.payloads import RunPayload

MAX_BACKOFF_S = 300
_BACKOFF_SHARE = 0.1  # A run is next read after this share of the time that it has been unchanged.


class Parked:
    """One repository's. A run that has changed in its listing is another key, so it is due."""

    def __init__(self) -> None:
        # For each run: since when it has been unchanged, and when it is next read.
        self._times: dict[RunPayload, tuple[float, float]] = {}

    def due(self, runs: Sequence[RunPayload], now: float) -> list[RunPayload]:
        self._times = {run: self._times[run] for run in runs if run in self._times}
        return [run for run in runs if run not in self._times or self._times[run][1] <= now]

    def note(self, run: RunPayload, jobs: Sequence[JobFact], now: float) -> None:
        since, _ = self._times.pop(run, (now, now))
        moving = any(job.status in (JobStatus.QUEUED, JobStatus.IN_PROGRESS) for job in jobs)
        if run.status == "waiting" and not moving:
            self._times[run] = since, now + min(MAX_BACKOFF_S, (now - since) * _BACKOFF_SHARE)
