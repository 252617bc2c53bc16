"""Real VMs for tests. These settings have restrict=on: a VM reaches only what is forwarded."""

import shlex
import sys
from pathlib import Path

from hostler.agent.drivers.qemu import relay
from hostler.agent.drivers.qemu.settings import QemuSettings
from tests.support.programs import require, unavailable

IMAGES = Path(__file__).parents[3] / ".cache" / "images"
PROGRAM = "qemu-system-x86_64"
APPEND = "console=ttyS0 quiet panic=-1 net.ifnames=0 mitigations=off cryptomgr.notests ds=nocloud"


def require_qemu():
    for program in (PROGRAM, "qemu-img", "genisoimage"):
        require(program)


def restricted(*netdev_options, program=PROGRAM, **keys):
    return QemuSettings(program=program, netdev_options=("restrict=on", *netdev_options), **keys)


def debian(flavour="minimal", *netdev_options, **keys):
    """Return the base image that `.ci/vm-image` has built, and the settings that boot it."""
    require_qemu()
    folder = IMAGES / f"vm-{flavour}"
    if not folder.is_dir():
        unavailable(f"there is no VM image: run .ci/vm-image {flavour}")
    boot = {"kernel": folder / "kernel", "initrd": folder / "initrd", "append": APPEND}
    return str(folder / "disk.qcow2"), restricted(*netdev_options, **boot, **keys)


def forward(address, port):
    """Return the netdev option that leads from an address in the VM to a port on loopback."""
    command = shlex.join([sys.executable, "-SP", relay.__file__, str(port)])
    return f"guestfwd=tcp:{address}-cmd:{command.replace(',', ',,')}"
