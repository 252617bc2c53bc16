"""Noticing that a folder is no longer the one that a process started with."""

import os
import weakref
from pathlib import Path


class PinnedFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        # While this is open, a folder that is made in its place cannot get the same inode.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)

    def fate(self) -> str:
        """What has become of it, to follow its name in a sentence. "" if it is still there."""
        return fate(self.path, os.fstat(self._descriptor))


def fate(path: Path, original: os.stat_result) -> str:
    try:
        return "" if os.path.samestat(path.stat(), original) else "has been replaced"
    except (FileNotFoundError, NotADirectoryError):
        return "has been deleted or moved"
    except OSError as error:
        return f"can no longer be reached ({error.strerror})"
