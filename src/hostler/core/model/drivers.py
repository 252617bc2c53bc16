"""Each driver's own settings, after checking. What is left empty is the driver's to choose."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from hostler.core.model.secret import Secret

MAX_MACOS_GUESTS = 2  # on one host; macOS enforces it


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


class QemuSettings(Struct, frozen=True, kw_only=True):
    program: str = ""
    disk_gb: int | None = None
    firmware: Path | None = None
    # For an image with no boot loader.

    kernel: Path | None = None
    initrd: Path | None = None
    append: str = ""
    netdev_options: tuple[str, ...] = ()  # added to those of user networking, as "restrict=on"
    args: tuple[str, ...] = ()


class TartSettings(Struct, frozen=True, kw_only=True):
    program: str = "tart"
    softnet: bool = False
    dirs: tuple[str, ...] = ()  # each as `tart run --dir` takes it


class ProxmoxSettings(Struct, frozen=True, kw_only=True):
    url: str  # no path, and no slash at the end
    token: Secret  # USER@REALM!ID=SECRET
    node: str
    fingerprint: str = ""  # SHA-256 of its certificate, in lower-case hex: trusted in place of a CA
    pool: str = ""
    storage: str = ""  # for full clones; without it they are linked
    ids: tuple[int, int] = (90_000, 90_999)  # the first and the last
    agent_address: str = ""  # this host's, as its VMs reach it


DriverSettings = ContainerSettings | QemuSettings | TartSettings | ProxmoxSettings
