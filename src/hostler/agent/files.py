"""Private files and folders. Everything here blocks."""

import os
import shutil
import stat
from pathlib import Path


def make_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def nearest(path: Path) -> Path:
    """The path itself, or the part of it that exists."""
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def write_private(path: Path, data: bytes, *, durable: bool = False) -> None:
    """Write a file whole or not at all, for its owner only. `durable` outlasts a power cut too."""
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)


def remove_tree(path: Path) -> None:
    """Remove whatever is at a path, read-only folders included. Links are never followed."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Only folders are made writable, because a file may be a hard link whose mode is shared.
        path.chmod(stat.S_IRWXU)
        for parent, names, _ in os.walk(path):
            for folder in (Path(parent, name) for name in names):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)
