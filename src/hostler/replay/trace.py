"""Past jobs from any source, and what a reader of the results should know about them."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from hostler.config import ConfigError
from hostler.core.model.jobs import PastJob

MAX_JOBS = 1_000_000


class BadTrace(ConfigError):
    """The message names the file, the line and the mend."""


class Trace(Struct):
    jobs: list[PastJob] = []  # an id below 1 is made up
    notes: list[str] = []
    stopped: str = ""  # why only a part was fetched


def merged(traces: Iterable[Trace]) -> Trace:
    """One trace, oldest job first, in which each job comes once and has an id of its own."""
    whole, repeats = Trace(), 0
    seen: set[tuple[int, int, str]] = set()
    jobs: dict[int, PastJob] = {}
    for trace in traces:
        whole.notes += trace.notes
        whole.stopped = whole.stopped or trace.stopped
        for job in trace.jobs:
            if job.id > 0 and (job.id, job.run_id, job.name) in seen:
                repeats += 1
                continue
            seen.add((job.id, job.run_id, job.name))
            own = job if job.id > 0 and job.id not in jobs else replace(job, id=-len(jobs) - 1)
            jobs[own.id] = own
    if len(jobs) > MAX_JOBS:
        raise BadTrace(f"There are more than {MAX_JOBS:,} jobs. Replay a shorter period.")
    if repeats:
        whole.notes.append(f"Jobs with the same ids and name count once: {repeats:,} left out.")
    whole.jobs = sorted(jobs.values(), key=lambda job: job.queued_at)
    return whole
