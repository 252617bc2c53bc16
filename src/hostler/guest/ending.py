"""Ending the machine, in the way that its launch settings name. Nothing here needs disk space."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from hostler.guest.logs import log
from hostler.guest.machine import Machine
from hostler.guest.processes import Family, reap

_POWER_OFF_S = 30
_RB_POWER_OFF = 0x4321FEDC


def end_machine(machine: Machine, family: Family) -> None:
    if machine.settings.end == "processes":
        _end_processes(Path(machine.settings.home), family)
    elif machine.settings.end == "poweroff":
        try:
            _terminate_instance(machine)
        finally:
            _power_off()


def _terminate_instance(machine: Machine) -> None:
    """Ask EC2 to terminate this instance. This returns only if the machine is still running."""
    if machine.aws is None:
        return
    if error := machine.aws.terminate(machine.settings.instance_id):
        log(f"could not terminate the instance: {error}")
        return
    log("EC2 is terminating the instance")
    # Let SIGTERM end this process, so that it does not hold up the shutdown.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    machine.clock.sleep(machine.grace_s)


def _power_off() -> None:
    """Power off by force, which needs no init system. Nothing here is worth an orderly stop."""
    log("powering off")
    command = ["poweroff", "-f"]
    # On macOS the guest is the logged-in user.
    if os.geteuid() != 0 and not shutil.which("poweroff"):
        command = ["sudo", "-n", "shutdown", "-h", "now"]
    try:
        subprocess.run(command, check=True, timeout=_POWER_OFF_S)
    except (OSError, subprocess.SubprocessError) as error:
        if sys.platform != "linux":
            log(f"could not power off, so the machine is left to the coordinator: {error}")
            return
        log(f"asking the kernel instead: {error}")
        import ctypes

        ctypes.CDLL(None).reboot(_RB_POWER_OFF)
        log("the kernel refused to power off, so the machine is left to the coordinator")


def _end_processes(home: Path, family: Family) -> None:
    if family.group is None:
        log("the bootstrap did not lead its process group, so only its descendants are killed")
    all_dead = family.kill(lambda members: members)
    reap()
    remove_folder(home)
    if not all_dead and family.group is not None:
        # One signal to the group outruns any forking. It kills this process too, so it comes last.
        os.killpg(family.group, signal.SIGKILL)


def remove_folder(folder: Path) -> None:
    """Remove what can be removed, following no link and changing no file, which may be shared."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
        if _unlock(folder):
            for parent, names, _ in os.walk(folder):
                for name in names:
                    _unlock(Path(parent, name))
            shutil.rmtree(folder, ignore_errors=True)


def _unlock(path: Path) -> bool:
    """Make a real folder ours to empty, and say whether it is one."""
    with suppress(OSError):
        if not path.is_symlink():
            path.chmod(0o700)
            return True
    return False
