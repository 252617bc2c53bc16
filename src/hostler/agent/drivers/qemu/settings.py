"""`[agent.qemu]`, after checking. What is left empty is the driver's to choose."""

from pathlib import Path

from msgspec import Struct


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
