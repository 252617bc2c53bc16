"""A pool whose machines fail to boot waits longer each time, and probes with one machine."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hostler.core.machines import Machine, Status
from hostler.core.timer import Timer

MAX_DELAY_S = 300
# GitHub can refuse a runner just after it says that it is listening.
PROVEN_AFTER_S = 10
# Whatever ends a runner that has listened this long, it was not its boot.
BOOT_OVER_AFTER_S = 120
# A failure that nothing has repeated for this long says little about the next launch.
STALE_AFTER_S = 600

_WAITING = (Status.IDLE, Status.RUNNING)


class Backoff(Struct, frozen=True):
    waves: int  # machines that were launched together fail together, and count once
    failed_at: float
    reason: str
    lifted_at: float | None = None  # it holds nothing back, but a relapse goes on from `waves`

    @property
    def holds(self) -> bool:
        return self.lifted_at is None

    @property
    def retry_at(self) -> float:
        return self.failed_at + min(2.0 ** min(self.waves - 1, 30), MAX_DELAY_S)

    def is_probe(self, machine: Machine) -> bool:
        return machine.available and machine.wanted_at > self.failed_at


def booting(machine: Machine, now: float) -> bool:
    """Whether a failure now would be a boot failure."""
    if machine.job_started_at or machine.use.jobs_begun or machine.status is Status.DRAINING:
        return False
    return not (machine.status in _WAITING and now - machine.since >= BOOT_OVER_AFTER_S)


def after_failure(backoff: Backoff | None, machine: Machine, reason: str, now: float) -> Backoff:
    if backoff and backoff.holds and not backoff.is_probe(machine):
        return backoff
    return Backoff(backoff.waves + 1 if backoff else 1, now, reason)


def review(backoff: Backoff, machines: Sequence[Machine], timer: Timer) -> Backoff | None:
    """Lift or forget a back-off, as its pool's machines show that they work."""
    if any((machine.job_started_at or 0) > backoff.failed_at for machine in machines):
        return None
    if backoff.lifted_at is not None:
        return None if timer.reached(backoff.lifted_at + BOOT_OVER_AFTER_S) else backoff
    proofs = (m.since + PROVEN_AFTER_S for m in machines if m.status in _WAITING and m.available)
    if any(at > backoff.failed_at and timer.reached(at) for at in proofs):
        return replace(backoff, lifted_at=timer.now)
    probing = any(map(backoff.is_probe, machines))
    return backoff if probing or not timer.reached(backoff.retry_at + STALE_AFTER_S) else None
