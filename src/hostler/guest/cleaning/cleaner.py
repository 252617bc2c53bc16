"""Making a machine fit for another run, by putting it back as it was before its first job.

No link is followed, and no mount entered. What cannot be put back fails the cleaning, and so ends
the machine. Without `own_root`, nothing is touched outside the guest's folders and family.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections import Counter
from collections.abc import Set
from pathlib import Path
from typing import Optional

from hostler.guest.cleaning.containers import Containers
from hostler.guest.cleaning.strays import Strays
from hostler.guest.ending import remove_folder
from hostler.guest.machine import Machine, Outcome
from hostler.guest.processes import kill_all
from hostler.guest.protocol import Ending, Signal
from hostler.guest.provisioning.account import Account
from hostler.guest.provisioning.system import System
from hostler.guest.steps import Over, Steps, failure

# A disk is low only when it is below both limits. The share alone would retire every machine on a
# big disk with space for many jobs, and the size alone every machine on a small disk.
LOW_DISK_SHARE = 0.1
LOW_DISK_BYTES = 10 << 30

_SYSTEM_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_SERVICES_TEMPORARY = "systemd-private-*"
_REGISTRATION = (".runner", ".runner_migrated", ".credentials*")
_RESTORED = (".env", ".path")


class Cleaner:
    """Cleans between runs. Create it before the first job, since it notes what is there then."""

    def __init__(self, machine: Machine, steps: Steps, user: Optional[Account]) -> None:
        self._machine = machine
        self._steps = steps
        self._user = user
        self._folder = steps.folder.resolve()
        self._work = (self._folder / "_work").resolve()
        self._temporary = self._temporary_folders()
        # An operator may have linked these folders elsewhere, but a job may not change the links.
        self._targets = {
            path: path.resolve()
            for path in (steps.folder, self._folder / "_work", self._work, *self._temporary)
        }
        # These are counted, because one mount can cover another at the same path.
        self._mounts = Counter(_mounts())
        self._kept = {self._work / "_tool", *self._mounts}
        self._kept |= {entry for folder in self._temporary for entry in folder.iterdir()}
        self._contents = {
            path: (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
            for name in _RESTORED
            if (path := self._folder / name).is_file()
        }
        self._containers: Optional[Containers] = None
        if machine.settings.own_root and machine.profile.docker:
            self._containers = Containers(steps, Path(machine.settings.home, "docker.log"))
        self._strays = Strays(machine.family, user)

    def clean(self) -> None:
        # Containers go first, or we would kill the helpers that Docker runs them with.
        if self._containers:
            self._containers.remove_new()
        if self._strays.find():
            if not kill_all(self._strays.find, self._machine.clock):
                raise failure("could not kill all the processes that jobs left")
            if self._containers:
                self._containers.remove_new()
        try:
            self._check_links()
            self._unmount()
            self._clean_files()
        except OSError as error:
            raise failure(f"could not remove what jobs left: {error}") from None

    def check_disk(self) -> None:
        for folder in filter(Path.exists, (self._folder, self._work)):
            total, _, free = shutil.disk_usage(folder)
            if is_low(free, total):
                reason = f"its disk has only {100 * free // total}% free"
                raise Over(Outcome(Ending.STOPPED, reason, Signal.UD_REMOVE_REG_FAILED))

    def _temporary_folders(self) -> list[Path]:
        settings = self._machine.settings
        names = [os.environ.get("TMPDIR"), *(_SYSTEM_TEMPORARY if settings.own_root else ())]
        folders = {Path(name).resolve() for name in names if name}
        return sorted(each for each in folders if each.is_dir() and self._is_ours(each))

    def _is_ours(self, path: Path) -> bool:
        settings = self._machine.settings
        ours = (Path(settings.home).resolve(), self._folder)
        return settings.own_root or any(each in path.parents for each in ours)

    def _check_links(self) -> None:
        for path, target in self._targets.items():
            if os.path.realpath(path) != str(target):
                raise failure(f"a job has changed where {path} leads")
        if not self._is_ours(self._work):
            raise failure(f"_work leads to {self._work}, which is not this machine's to clean")

    def _unmount(self) -> None:
        if self._machine.settings.own_root:
            system = System(self._machine, self._steps)
            for mount in reversed(self._new_mounts()):
                system.attempt(["umount", "--lazy", "--no-canonicalize", str(mount)])
        if left := self._new_mounts():
            raise failure(f"could not unmount {left[0]}, which a job left mounted")

    def _new_mounts(self) -> list[Path]:
        """Return the mounts that jobs have made in the way of cleaning, oldest first."""
        doomed = [self._work, *self._temporary, *_runner_files(self._folder)]
        return [
            mount
            for mount in (Counter(_mounts()) - self._mounts).elements()
            if any(mount.is_relative_to(each) or mount in each.parents for each in doomed)
            and not mount.is_relative_to(self._work / "_tool")
        ]

    def _clean_files(self) -> None:
        for path in _runner_files(self._folder):
            _remove(path, self._kept)
        for path, (content, mode) in self._contents.items():
            if path not in self._kept:
                path.touch(mode, exist_ok=False)
                path.write_bytes(content)
                if self._user:
                    self._user.take(path)
        if self._work.exists():
            _empty(self._work, self._kept)
        for folder in self._temporary:
            services = {each for each in folder.glob(_SERVICES_TEMPORARY) if _is_roots(each)}
            _empty(folder, self._kept | services)


def is_low(free_bytes: int, total_bytes: int) -> bool:
    return free_bytes < min(LOW_DISK_SHARE * total_bytes, LOW_DISK_BYTES)


def forget_registration(folder: Path) -> None:
    """Delete the runner's registration files. The coordinator removes it from GitHub."""
    for path in _registration(folder):
        path.unlink()


def _registration(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if any(map(path.match, _REGISTRATION))]


def _runner_files(folder: Path) -> list[Path]:
    return [*_registration(folder), *(folder / name for name in ("_diag", *_RESTORED))]


def _is_roots(path: Path) -> bool:
    return path.lstat().st_uid == 0


def _empty(folder: Path, kept: Set[Path]) -> None:
    for entry in list(folder.iterdir()):
        _remove(entry, kept)


def _remove(path: Path, kept: Set[Path]) -> None:
    if path in kept:
        return
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif any(str(each).startswith(f"{path}/") for each in kept):
        _empty(path, kept)
    else:
        remove_folder(path)
        if path.exists():
            raise OSError(f"some of {path} remains")


def _mounts() -> list[Path]:
    if sys.platform != "linux":
        listing = subprocess.run(["/sbin/mount"], capture_output=True, timeout=30).stdout
        return [Path(os.fsdecode(each)) for each in re.findall(rb"(?m) on (/.*) \(.*$", listing)]
    lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")
    escaped = (line.split(b" ")[4] for line in lines if line)
    return [Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", _unescape, each))) for each in escaped]


def _unescape(octal: "re.Match[bytes]") -> bytes:
    return bytes([int(octal[1], 8)])
