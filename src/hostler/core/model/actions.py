"""What `plan()` can ask for. Every action carries its reason."""

from msgspec import Struct

from hostler.core.model.machines import Claim, Status
from hostler.core.model.reasons import Reason, Why
from hostler.core.model.scope import Scope


class Need(Struct, frozen=True):
    """Where a runner is wanted."""

    scope: Scope
    claim: Claim | None = None
    unregistered: bool = False  # The machine is a spare, which gets no runner until a job comes.


class LaunchMachines(Struct, frozen=True):
    provider: str
    needs: tuple[Need, ...]  # one for each machine to launch
    reason: Reason


class LaunchStandby(Struct, frozen=True):
    """Launch machines that are to become standbys."""

    provider: str
    count: int
    reason: Reason


class StartStandby(Struct, frozen=True):
    """Take standbys from the stock, in place of new machines."""

    machine_ids: tuple[str, ...]
    reason: Reason


class Register(Struct, frozen=True):
    machine_id: str
    need: Need
    reason: Reason


class Continue(Struct, frozen=True):
    """Make a claim's machine, whose job is over, ready for the next."""

    machine_id: str
    reason: Reason = Why.CLAIM_GOES_ON()


class Release(Struct, frozen=True):
    """Take a machine from its claim: deregister it, and have its guest clean it."""

    machine_id: str
    reason: Reason


class Retire(Struct, frozen=True):
    """End a machine the safe way: deregister it, have its guest confirm no job, then end it."""

    machine_id: str
    outcome: Status
    reason: Reason


class Terminate(Struct, frozen=True):
    """End a machine now, whatever it is doing."""

    machine_id: str
    outcome: Status
    reason: Reason


Action = (
    LaunchMachines
    | LaunchStandby
    | StartStandby
    | Register
    | Continue
    | Release
    | Retire
    | Terminate
)
