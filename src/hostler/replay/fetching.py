"""Traces from GitHub, and from the coordinator's own history."""

import asyncio
import time
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from hostler.config import GitHubAccess
from hostler.core.model.errors import HostlerError
from hostler.core.model.jobs import PastJob
from hostler.core.model.scope import Scope
from hostler.github.jobs.past import open_past
from hostler.replay.trace import MAX_JOBS, Trace

Progress = Callable[[int, int | None], None]  # how much is done, and of how much

_CLOSED_BY_US = ("expired", "missing")  # so the end is when we gave up, not when the job did


def from_github(
    access: GitHubAccess,
    repository: Scope,
    since: float,
    known_runs: Container[int],
    progress: Progress,
) -> Trace:
    """Whatever stops it, the newest jobs are kept, with no gap among them."""
    trace = Trace()

    async def fetch() -> None:
        async with open_past(access.settings, access.network, time.time) as past:
            async for batch in past.jobs(repository, since, time.time(), known_runs):
                trace.jobs += batch.jobs
                progress(batch.runs_done, batch.runs_in_all)

    try:
        asyncio.run(fetch())
    except KeyboardInterrupt:
        trace.stopped = "It was interrupted."
    except HostlerError as error:
        trace.stopped = str(error)
    return trace


def from_history(rows: Iterable[Mapping[str, Any]], since: float) -> Trace:
    """From the API's jobs, which are read only as far as needed: the last to end comes first."""
    trace, untimed = Trace(), 0
    for row in rows:
        if row["ended_at"] is None:
            continue
        if row["ended_at"] < since:
            break
        if row["queued_at"] < since:
            continue
        if row["started_at"] is None or row["conclusion"] in _CLOSED_BY_US:
            untimed += row["conclusion"] not in ("skipped", "cancelled")
            continue
        if len(trace.jobs) == MAX_JOBS:
            trace.notes.append(f"Only the last {MAX_JOBS:,} jobs of the history were read.")
            break
        trace.jobs.append(
            PastJob(
                id=row["id"],
                run_id=row["run_id"],
                repository=row["repository"],
                workflow=row["workflow"],
                name=row["name"],
                labels=tuple(row["labels"]),
                queued_at=row["queued_at"],
                duration_s=round(max(0, row["ended_at"] - row["started_at"]), 3),
            )
        )
    if untimed:
        trace.notes.append(
            f"Jobs whose start or end the coordinator did not see are left out: {untimed:,}."
        )
    return trace
