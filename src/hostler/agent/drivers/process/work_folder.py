"""A folder on the host that the runner can work in. Everything here blocks.

The runner does not quote the path of a step's script, and nor do many workflows. It also exits
unless it can list every folder above its own. A symbolic link hides nothing from it, because .NET
resolves links. So where the state folder will not do, machines work in a private folder below
/var/tmp, which a link in the state folder leads the next agent to.
"""

import contextlib
import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

import structlog

from hostler.core.model.errors import Refused

ALTERNATIVES = (Path("/var/tmp"), Path("/tmp"))
LINK = "elsewhere"

log = structlog.get_logger()


@contextlib.contextmanager
def work_folder(state: Path) -> Iterator[Path]:
    """Yield `state`, which must be a resolved path, or the folder that stands in for it."""
    link = state / LINK
    if (folder := _earlier(link)) is None:
        if not (why := objection(state)):
            yield state
            return
        folder = _make(link, why)
        log.info("machines will work outside the state folder", folder=str(folder), why=why)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # systemd-tmpfiles does not clean a locked folder.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield folder
    finally:
        os.close(descriptor)
        _remove_if_unused(folder, link)


def present_work_folder(state: Path) -> Path:
    """Return the folder that is in use, and make none."""
    return _earlier(state / LINK) or state


def objection(folder: Path) -> str:
    """Say why the runner could not work below a resolved path, or return ""."""
    if special := re.search(r"[^\w./+@-]", str(folder)):
        return f"{folder} has {special[0]!r} in it"
    for each in (folder, *folder.parents):
        if not os.access(each, os.R_OK | os.X_OK):
            return f"this user cannot list {each}"
    if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
        return f"the disk of {folder} is mounted noexec"
    return ""


def _earlier(link: Path) -> Path | None:
    """Return an earlier agent's work folder, unless another user has since made one so named."""
    try:
        status = (folder := link.readlink()).lstat()
    except OSError:
        return None
    return folder if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() else None


def _make(link: Path, why: str) -> Path:
    for parent in map(Path.resolve, ALTERNATIVES):
        if os.access(parent, os.W_OK) and not objection(parent):
            folder = Path(tempfile.mkdtemp(prefix="hostler-", dir=parent))
            link.unlink(missing_ok=True)
            link.symlink_to(folder)
            return folder
    raise Refused(
        f"the runner cannot work in the state folder, because {why}, nor in "
        f"{' or '.join(map(str, ALTERNATIVES))}. Set state_dir to a plain path, such as "
        "/var/lib/hostler"
    )


def _remove_if_unused(folder: Path, link: Path) -> None:
    with contextlib.suppress(OSError):
        for each in (*folder.iterdir(), folder):
            each.rmdir()
        link.unlink()
