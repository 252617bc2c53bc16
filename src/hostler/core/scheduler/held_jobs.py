"""Jobs that stay queued beside an idle runner.

GitHub calls a job queued while `max-parallel`, a concurrency group or a runner group's access
list holds it, and sends no event when it lets go. Such a job is never dropped. It is held: it wants
no machine, and is offered one again whenever its run advances, and at least every five minutes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hostler.core.model.jobs import Job, JobStatus, mark_unverified
from hostler.core.model.machines import Machine, Status
from hostler.core.timer import Timer

STALL_S = 60
HOLD_S = 240


def review(queued: Sequence[Job], machines: Iterable[Machine], timer: Timer) -> list[Job]:
    """Return those of one pool's queued jobs that are held or offered a runner now, changed."""
    return [*_passed_over(queued, machines, timer), *_held_long_enough(queued, timer)]


def on_advance(run: Sequence[Job], now: float) -> list[Job]:
    """Offers for a run's open jobs in one pool, when another of its jobs has started or ended.

    A run that is released all at once doubles with each round; one that is held keeps about as
    many spare runners as it has jobs running.
    """
    held = sorted((job for job in run if job.held_since is not None), key=_held_since)
    statuses = Counter(job.status for job in run if job.held_since is None)
    offers = statuses[JobStatus.IN_PROGRESS] + 1 - statuses[JobStatus.QUEUED]
    return [_offer(job, now) for job in held[: max(0, offers)]]


def _passed_over(queued: Sequence[Job], machines: Iterable[Machine], timer: Timer) -> list[Job]:
    # An idle runner holds one run a minute at most, so one broken runner cannot hold a whole queue.
    last_held_at = max(map(_held_since, queued), default=0)
    active = [job for job in queued if job.held_since is None]
    held: list[Job] = []
    for machine in machines:
        if not (machine.status is Status.RUNNING and machine.available and machine.runner):
            continue
        job = next(filter(machine.runner.open_to, active), None)
        if job and timer.reached(max(machine.since, _wanted_since(job), last_held_at) + STALL_S):
            run = [
                other
                for other in active
                if other.run_id == job.run_id and _wanted_since(other) + STALL_S <= timer.now
            ]
            active = [other for other in active if other not in run]
            run[0] = mark_unverified(
                run[0], timer.now
            )  # one read tells whether the run is still there
            held += (replace(other, held_since=timer.now) for other in run)
    return held


def _held_long_enough(queued: Sequence[Job], timer: Timer) -> list[Job]:
    """One job speaks for its run: if it starts, the run has advanced and more follow."""
    runs: dict[int, list[Job]] = {}
    for job in queued:
        runs.setdefault(job.run_id, []).append(job)
    return [
        _offer(min(jobs, key=_held_since), timer.now)
        for jobs in runs.values()
        if all(job.held_since is not None for job in jobs)
        and timer.reached(max(map(_held_since, jobs)) + HOLD_S)
    ]


def _wanted_since(job: Job) -> float:
    return job.offered_at or job.queued_at


def _held_since(job: Job) -> float:
    return job.held_since or 0


def _offer(job: Job, now: float) -> Job:
    return replace(
        job,
        held_since=None,
        offers=job.offers + 1,
        offered_at=now,
        machine_id="",
        instance_id="",
    )
