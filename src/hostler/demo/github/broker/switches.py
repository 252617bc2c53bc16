"""How the broker treats runners. A test may change any of these at any time."""

from dataclasses import dataclass


@dataclass
class Switches:
    # An older runner gets a session, and is refused at its first poll.
    minimum_version: str = "2.329.0"
    # An older runner is told to update, unless its configuration forbids that.
    latest_version: str = "0"
    # The archive that it updates from. If this is empty, it is the stand-in runner's.
    latest_package: bytes = b""
    # If this is False, a cancelled job's runner is never told, and carries on.
    delivers_cancellations: bool = True
    # How long after its job's end an ephemeral runner hears that its registration is gone.
    removal_notice_s: float = 5.0
    # How long a poll is held when there is no message.
    poll_s: float = 50.0
