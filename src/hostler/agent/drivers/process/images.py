"""Cheap private copies of an unpacked runner. Everything here blocks.

The runner finds its root from its own resolved path, so each machine needs real files, and there
are thousands. They are reflinks where the file system has them. Elsewhere the payload, `bin` and
`externals`, is hard links, and only the few other files are copied.

A job can write through a hard link, so none leads to the user's image. They lead to a master copy
of our own, whose payload is read-only. Before each use both are compared with how they were when
the master was made, and if either has changed it is made again. As in git, that need not list any
folder, because a folder's own times move when its names do.
"""

import contextlib
import ctypes
import fcntl
import fnmatch
import hashlib
import math
import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from hostler.agent.files import make_private, remove_tree, write_private
from hostler.core.model.errors import Refused

PAYLOAD = ("bin", "externals")
# What a runner that has been used leaves behind: its work, its identity, its earlier versions.
LEFT_OUT = ("_work", "_diag", ".runner*", ".credentials*", ".service", "bin.*", "externals.*")
UNUSED_FOR_S = 7 * 24 * 3600
TICK_S = 2  # the resolution of the coarsest file system's clock

_FICLONE = 0x40049409
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH

# The user's image is compared by change time, because unpacking can set any modification time. The
# master is compared by modification time, because each new link moves its change time.
_ORIGINAL = attrgetter("st_ino", "st_size", "st_ctime_ns")
_COPY = attrgetter("st_mode", "st_size", "st_mtime_ns")


class _Entry(NamedTuple):
    # The path from the root. It is a string because thousands of `Path`s would cost more than the
    # links do.
    name: str
    status: os.stat_result

    @property
    def payload(self) -> bool:
        return self.name.partition("/")[0] in PAYLOAD


class _Master:
    def __init__(self, cache: Path) -> None:
        self.root = cache / "runner"
        self.lock = threading.Lock()
        self.entries: list[_Entry] = []
        self.compared_at = -math.inf
        # The image's entries and its own folder, as last seen. It is empty if they cannot be
        # trusted.
        self._originals: list[_Entry] = []

    def refresh(self, image: Path) -> None:
        began_at, self.compared_at = time.monotonic(), -math.inf
        os.utime(make_private(self.root.parent))
        if not (
            self._originals
            and _unchanged(image, self._originals, _ORIGINAL)
            and _unchanged(self.root, self.entries, _COPY)
        ):
            self._survey(image)
        self.compared_at = began_at

    def _survey(self, image: Path) -> None:
        self._originals, settled_at = [], time.time() - TICK_S
        stamp = self.root.with_name("stamp")
        try:
            top, originals = _Entry(".", image.stat()), list(_walk(image))
        except OSError as error:
            raise Refused(f"cannot read image {image}: {error}. Let this user read it") from None
        self.entries = list(_walk(self.root)) if stamp.exists() and self.root.is_dir() else []
        if not self.entries or stamp.read_bytes() != _stamp(originals, self.entries):
            stamp.unlink(missing_ok=True)
            remove_tree(self.root)
            _make_master(image, originals, self.root)
            self.entries = list(_walk(self.root))
            write_private(stamp, _stamp(originals, self.entries))
        # A folder that has just changed could change again, and keep the same times.
        if all(entry.status.st_ctime < settled_at for entry in (top, *originals)):
            self._originals = [top, *originals]


class Images:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._masters: dict[Path, _Master] = {}

    def prune(self) -> None:
        """Remove the masters of images that no machine has used for a week."""
        for cache in make_private(self._folder).iterdir():
            if cache.stat().st_mtime < time.time() - UNUSED_FOR_S:
                remove_tree(cache)

    def prepare(self, image: Path) -> None:
        """Check an image and make its master, ahead of the first machine."""
        with self._master(image):
            pass

    def copy(self, image: Path, target: Path) -> None:
        with self._master(image) as (master, entries):
            target.mkdir(exist_ok=True)
            reflinks = _reflink(f"{master}/bin/Runner.Listener", f"{target}/probe")
            (target / "probe").unlink(missing_ok=True)
            with _opened(master) as master_fd, _opened(target) as target_fd:
                for entry in entries:
                    name, mode = entry.name, entry.status.st_mode
                    if stat.S_ISDIR(mode):
                        os.mkdir(name, dir_fd=target_fd)
                    elif stat.S_ISLNK(mode):
                        (target / name).symlink_to((master / name).readlink())
                    elif reflinks or not (entry.payload and _hard_link(name, master_fd, target_fd)):
                        _copy_file(f"{master}/{name}", f"{target}/{name}", mode | stat.S_IWUSR)

    @contextlib.contextmanager
    def _master(self, image: Path) -> Iterator[tuple[Path, list[_Entry]]]:
        """Hold an image's master, fresh, with a list of what is in it."""
        image = self.checked(image)
        cache = self._folder / hashlib.sha256(bytes(image)).hexdigest()[:16]
        master = self._masters.setdefault(image, _Master(cache))
        asked_at = time.monotonic()
        with master.lock:
            # Comparing costs half as much as copying, so callers that waited together share one
            # comparison.
            if master.compared_at <= asked_at:
                master.refresh(image)
            yield master.root, master.entries

    def checked(self, image: Path) -> Path:
        listener = image / "bin" / "Runner.Listener"
        if not (image.is_absolute() and os.access(listener, os.X_OK) and listener.is_file()):
            raise Refused(
                f"image {image} has no bin/Runner.Listener that this user can run. Set image to a "
                "folder with an unpacked runner, or leave it out and the host downloads one"
            )
        image = image.resolve()
        if self._folder.resolve().is_relative_to(image):
            raise Refused(f"image {image} contains the state folder: move one out of the other")
        return image


def _walk(root: Path, folder: str = "") -> Iterator[_Entry]:
    """Yield what a machine gets, each folder before its contents."""
    with os.scandir(f"{root}/{folder}") as scan:
        children = sorted(scan, key=lambda child: child.name)
    for child in children:
        if not folder and any(fnmatch.fnmatchcase(child.name, pattern) for pattern in LEFT_OUT):
            continue
        # In a runner that has updated itself, the payload's folders are links to versioned ones.
        name = folder + child.name
        status = child.stat(follow_symlinks=name in PAYLOAD)
        if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
            yield _Entry(name, status)
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(root, f"{name}/")


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    """Open a folder once for thousands of calls, which saves a third of their time."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _unchanged(root: Path, entries: list[_Entry], facts: Callable[[object], object]) -> bool:
    try:
        with _opened(root) as root_fd:
            return all(
                facts(os.stat(name, dir_fd=root_fd, follow_symlinks=name in PAYLOAD)) == facts(then)
                for name, then in entries
            )
    except OSError:
        return False


def _stamp(originals: list[_Entry], copies: list[_Entry]) -> bytes:
    files = (entry for entry in originals if not stat.S_ISDIR(entry.status.st_mode))
    facts = (
        [(name, *_ORIGINAL(status)) for name, status in files],
        [(name, *_COPY(status)) for name, status in copies],
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest().encode()


def _make_master(image: Path, entries: list[_Entry], master: Path) -> None:
    master.mkdir()
    homes = [*(((image / name).resolve(), name) for name in PAYLOAD), (image, "")]
    for entry in entries:
        source, copy = image / entry.name, master / entry.name
        if stat.S_ISDIR(entry.status.st_mode):
            copy.mkdir()
        elif stat.S_ISLNK(entry.status.st_mode) and (link := _relink(source, entry.name, homes)):
            copy.symlink_to(link)
        else:
            status = source.stat()
            mode = status.st_mode & ~_WRITABLE if entry.payload else status.st_mode
            _copy_file(str(source), str(copy), mode)
            # Give the file an old time, so that even a write within the clock's present tick
            # changes it.
            os.utime(copy, (0, min(status.st_mtime, time.time() - 60)))


def _relink(link: Path, name: str, homes: list[tuple[Path, str]]) -> str | None:
    """Return a copied link's target, which is never in the image, or None to copy its file."""
    target = Path(os.path.realpath(link))
    for real, home in homes:
        if target.is_relative_to(real):
            return os.path.relpath(
                Path("/", home, target.relative_to(real)), Path("/", name).parent
            )
    return None if target.is_file() else str(target)


def _copy_file(source: str, target: str, mode: int) -> None:
    if not _reflink(source, target):
        shutil.copyfile(source, target)
    Path(target).chmod(mode & 0o777)


def _hard_link(name: str, source_fd: int, target_fd: int) -> bool:
    try:
        os.link(name, name, src_dir_fd=source_fd, dst_dir_fd=target_fd)
    # The target is on another file system, or one with no links, or the file has too many.
    except OSError:
        return False
    return True


def _reflink(source: str, target: str) -> bool:
    """Copy a file by sharing its blocks until either is written, if the file system can."""
    if sys.platform == "darwin":
        clonefile = ctypes.CDLL(None).clonefile
        return bool(clonefile(os.fsencode(os.path.realpath(source)), os.fsencode(target), 0) == 0)
    else:  # noqa: RET505 (mypy skips the other platform's branch only in this form)
        with Path(source).open("rb") as original, Path(target).open("wb") as copy:
            try:
                fcntl.ioctl(copy, _FICLONE, original.fileno())
            except OSError:
                return False
        return True
