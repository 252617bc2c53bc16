"""From queued jobs to each pool's queue.

A guest's "busy" and GitHub's `in_progress` arrive in either order. While only the guest has
spoken, its job is still queued in our records, and would count twice. So for a few seconds each
such machine stands in for one queued job that it could have taken.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from hostler.core.model.jobs import Job
from hostler.core.model.machines import Machine
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.core.scheduler.matching import scope_for
from hostler.core.timer import Timer

# The job that a machine took may be one that we never heard of, so the presumption must lapse.
PRESUME_FOR_S = 10
_CLOCK_SLACK_S = 1


def urgency(job: Job) -> tuple[bool, float, int]:
    """Oldest first; but a job that idle runners have passed over yields to fresh ones."""
    return job.offers > 0, job.queued_at, job.id


def has_unnamed_job(machine: Machine, timer: Timer) -> bool:
    """Whether its guest has just begun a job, of which GitHub has said nothing."""
    started_at = machine.job_started_at
    if started_at is None or machine.job_status is not None:
        return False
    return not timer.reached(started_at + PRESUME_FOR_S)


def presumed_taken(
    queued: Sequence[Job], machines: Iterable[Machine], pools: Mapping[str, Pool], timer: Timer
) -> dict[int, Machine]:
    """By job id, the machine that is presumed to have taken it."""
    left: dict[str, list[Job]] = {}
    for job in queued:
        left.setdefault(job.pool, []).append(job)

    taken = {}
    for machine in machines:
        started_at, pool = machine.job_started_at, pools.get(machine.pool)
        if started_at is None or not (pool and machine.runner and has_unnamed_job(machine, timer)):
            continue
        labels = {machine.claim.label} if machine.claim else set(pool.labels)
        own_pool_first = (left.get(name, []) for name in dict.fromkeys([pool.name, *left]))
        for job in (job for jobs in own_pool_first for job in jobs):
            existed = min(job.queued_at, job.created_at - _CLOCK_SLACK_S) <= started_at
            if existed and labels.issuperset(job.labels) and machine.runner.open_to(job):
                taken[job.id] = machine
                left[job.pool].remove(job)
                break
    return taken


def assign(
    queued: Iterable[Job],
    candidates: Callable[[Job], Sequence[Pool]],
    capacity: Callable[[str], int],
) -> dict[str, list[Job]]:
    """Give each job, in order, to its best pool that has capacity; else let it wait at its best."""
    queues: dict[str, list[Job]] = defaultdict(list)
    for job in queued:
        if not (pools := [pool.name for pool in _in_turn(job, candidates(job))]):
            continue
        # A job that spilled stays with the pool that launched for it, or both would launch.
        choices = [job.pool, *pools] if job.machine_id and job.pool in pools else pools
        with_capacity = (
            name for name in choices if len(pools) > 1 and len(queues[name]) < capacity(name)
        )
        name = next(with_capacity, pools[0])
        queues[name].append(job)
    return queues


def _in_turn(job: Job, pools: Sequence[Pool]) -> Sequence[Pool]:
    """Its runner group may be why a job was passed over, so each offer tries the next group."""
    if not (job.offers and pools):
        return pools
    access = {pool.name: (scope_for(pool, job.repository), pool.runner_group) for pool in pools}
    groups = list(dict.fromkeys(access.values()))
    turn = groups[job.offers % len(groups)]
    return sorted(pools, key=lambda pool: access[pool.name] != turn)


def wanted(pool: Pool, queue: Iterable[Job]) -> Counter[Scope]:
    return Counter(scope for job in queue if (scope := scope_for(pool, job.repository)))
