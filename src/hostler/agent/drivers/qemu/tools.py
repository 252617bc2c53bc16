"""The host's QEMU: its programs, and what it can do here. Everything here blocks."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hostler.agent.drivers.qemu.settings import QemuSettings
from hostler.core.model.errors import Refused, Unavailable

Arch = Literal["x86_64", "aarch64"]
Accelerator = Literal["kvm", "hvf", "tcg"]

RUN_TIMEOUT_S = 15
# QEMU must be left able to start the mailbox's relay, and the relay to have a session of its own,
# which counts as a privilege. Under any seccomp filter, no program gains real privileges.
SANDBOX = "on,obsolete=deny,resourcecontrol=deny"

_KVM = "/dev/kvm"
_CPU_INFO = Path("/proc/cpuinfo")
_ARCHES: dict[str, Arch] = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_ISO_MAKERS = ("genisoimage", "mkisofs", "xorrisofs")  # they take the same options
# These paths are relative to QEMU's own prefix, or to /usr.
_ARM_FIRMWARE = (
    "share/qemu/edk2-aarch64-code.fd",  # QEMU's own, as in Homebrew
    "share/qemu-efi-aarch64/QEMU_EFI.fd",  # Debian, Ubuntu
    "share/edk2/aarch64/QEMU_EFI.fd",  # Fedora, Arch
)


class Tools(Struct, frozen=True, kw_only=True):
    qemu: str
    qemu_img: str
    iso_maker: str
    arch: Arch  # of the guests
    accelerator: Accelerator
    slow_because: str = ""  # why QEMU must emulate the processor ("tcg"), if it must
    firmware: Path | None = None  # without one, an x86-64 VM has QEMU's BIOS
    sandbox: bool = False


def find_tools(own: QemuSettings) -> Tools:
    native = _ARCHES.get(platform.machine())
    program = own.program or f"qemu-system-{native or platform.machine()}"
    arch = next((arch for arch in _ARCHES.values() if arch in Path(program).name), native)
    if arch is None:
        raise Refused("guests are x86-64 or arm64: name the QEMU for one in agent.qemu.program")
    qemu = _find("install QEMU, or name it in agent.qemu.program", program)
    obstacle = _obstacle(arch) if arch == native else f"the host is not {arch}"
    firmware = own.firmware
    if arch == "aarch64" and not (firmware or own.kernel):
        firmware = _arm_firmware(qemu)
    return Tools(
        qemu=qemu,
        qemu_img=_find("install QEMU's utilities", str(Path(qemu).parent / "qemu-img"), "qemu-img"),
        iso_maker=_find("install genisoimage or xorriso, to make seeds", *_ISO_MAKERS),
        arch=arch,
        accelerator="tcg" if obstacle else "hvf" if sys.platform == "darwin" else "kvm",
        slow_because=obstacle,
        firmware=firmware,
        sandbox=_has_sandbox(qemu),
    )


def run(*command: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """Return a program's output, or raise with its own words."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, cwd=cwd, timeout=RUN_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{name} took over {RUN_TIMEOUT_S} s: check the host's load") from None
    if done.returncode:
        words = done.stderr.decode(errors="replace").strip()
        raise Refused(words or f"{name} exited with status {done.returncode}")
    return done.stdout


def _find(mend: str, *names: str) -> str:
    if path := next(filter(None, map(shutil.which, names)), None):
        return str(Path(path).absolute())
    raise Refused(f"the qemu driver cannot find {names[-1]}: {mend}")


def _obstacle(arch: Arch) -> str:
    """Say why guests cannot use hardware acceleration, or return ""."""
    try:
        if sys.platform == "darwin":
            supported = run("/usr/sbin/sysctl", "-n", "kern.hv_support").strip() == b"1"
            return "" if supported else "this Mac has no Hypervisor.framework"
        # Inside another VM, /dev/kvm can open even without these CPU flags, and guests then hang.
        if arch == "x86_64" and not {"vmx", "svm"} & set(_CPU_INFO.read_text().split()):
            return "the processor offers neither VT-x nor AMD-V: turn on (nested) virtualisation"
        os.close(os.open(_KVM, os.O_RDWR))
    except PermissionError:
        return f"this user may not open {_KVM}: add it to the group kvm"
    except (OSError, Refused) as error:
        return f"{error}: turn on virtualisation for this host"
    return ""


def _arm_firmware(qemu: str) -> Path:
    for prefix in (Path(qemu).resolve().parent.parent, Path("/usr")):
        for name in _ARM_FIRMWARE:
            if (prefix / name).is_file():
                return prefix / name
    raise Refused(
        "arm64 VMs need UEFI firmware: install qemu-efi-aarch64 or edk2-aarch64, "
        "or name a file in agent.qemu.firmware"
    )


def _has_sandbox(qemu: str) -> bool:
    """Try the sandbox on an empty VM, since it depends on both QEMU's build and the kernel."""
    empty = ("-machine", "none", "-nodefaults", "-display", "none", "-monitor", "stdio")
    try:
        run(qemu, *empty, "-sandbox", SANDBOX, stdin=b"quit\n")
    except Refused:
        # If QEMU cannot run at all, this raises with the reason.
        run(qemu, *empty, stdin=b"quit\n")
        return False
    return True
