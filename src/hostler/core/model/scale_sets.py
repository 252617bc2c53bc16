"""Runner scale sets: GitHub matches jobs to a pool itself, and says how many it has assigned.

That count includes running jobs, and lags behind the guests. So a machine stands for its job from
the first sign that the job has begun until the message that takes the job out of the count.
"""

from collections.abc import Iterable, Mapping, Set

from msgspec import Struct

from hostler.core.lifecycle.deadlines import Liveness
from hostler.core.model.jobs import JobStatus
from hostler.core.model.machines import Machine
from hostler.core.model.scope import Scope
from hostler.core.timer import Timer

# A session in good health answers at least once a minute.
STALE_AFTER_S = 180
# The message that a job has ended can be lost with a session, so the wait for it cannot last.
COUNTED_FOR_S = 30

_LOST = (Liveness.SILENT, Liveness.UNREACHABLE)


class Session(Struct, frozen=True, kw_only=True):
    """A scale set's one session. It is stored, so the next leader need not wait for it to lapse."""

    id: str
    pool: str
    scope: Scope
    set_id: int
    ended_at: float | None = None
    version: int = 0

    @property
    def key(self) -> str:
        return self.id


class Witness(Struct, frozen=True):
    """A runner has started its job, or ended it. GitHub does not give the job's REST id here."""

    runner_name: str
    status: JobStatus


class Message(Struct, frozen=True, kw_only=True):
    id: int
    assigned: int | None  # None where GitHub sent no statistics
    witnesses: tuple[Witness, ...] = ()
    offers: tuple[int, ...] = ()  # jobs that GitHub assigns only once they have been acquired
    arrivals: int = 0  # how many jobs it says have been assigned


class Count(Struct, frozen=True):
    assigned: int
    heard_at: float  # when its session last answered, if only to say that nothing had changed
    ended: Set[str] = frozenset()  # the machines whose jobs are known to have left it


class Tally(Struct, frozen=True):
    assigned: int
    waiting: int  # those of them that have yet to start
    arrived: int  # how many have been announced since the last tally


def job_is_over(machine: Machine) -> bool:
    """GitHub's word outweighs the guest's, which stays "busy" if its host has died."""
    ended = machine.job_status is JobStatus.COMPLETED
    return ended or (machine.job_started_at is not None and not machine.busy)


def waiting(
    count: Count, machines: Iterable[Machine], liveness: Mapping[str, Liveness], timer: Timer
) -> int:
    """How many assigned jobs have yet to start. `machines` includes those that have just ended."""
    taken = sum(
        _stands_for_a_job(machine, liveness.get(machine.id), timer)
        for machine in machines
        if machine.runner and machine.runner.in_set and machine.id not in count.ended
    )
    return max(0, count.assigned - taken)


def _stands_for_a_job(machine: Machine, liveness: Liveness | None, timer: Timer) -> bool:
    if machine.job_started_at is None:
        return False
    # Nothing may ever say that a lost machine's job is over. A spare beats a stranded job.
    lost = liveness in _LOST
    if machine.termination is None:
        return not lost
    return (machine.busy and not lost) or not timer.reached(
        machine.termination.since + COUNTED_FOR_S
    )
