"""`[agent.container]`, after checking. What is left empty is the driver's to choose."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class Mount(Struct, frozen=True):
    source: str  # an absolute path on the host, or the name of a volume
    target: str
    read_only: bool = False


class ContainerSettings(Struct, frozen=True, kw_only=True):
    socket: Path | None = None  # the engine's
    network: str = ""  # by name
    runtime: str = ""  # by the engine's name for it, such as "sysbox-runc"
    pull: Literal["missing", "always", "never"] = "missing"
    mounts: tuple[Mount, ...] = ()

    @property
    def docker_needs_privileges(self) -> bool:
        """Sysbox is the one runtime known to run a Docker daemon in a confined container."""
        return "sysbox" not in self.runtime
