"""Noticing that the file under an open connection is damaged, gone, or another one.

SQLite itself may not: it reads from its cache, and writes to its log or to a file with no name.
All of this runs on the connection's thread.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from hostler.agent import pinned
from hostler.core.model.errors import Damaged

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_Stamp = tuple[int, int]  # A file's size, and when it was last written.


def damaged(path: Path, what: str) -> Damaged:
    return Damaged(
        f"The store {path} {what}. Running jobs carry on. Stop Hostler, delete {path.name}-wal and "
        f"{path.name}-shm, restore {path.name} from a backup, and start it again."
    )


def damage_in(error: Exception, path: Path) -> Damaged | None:
    is_damage = getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE
    return damaged(path, f"is damaged ({error})") if is_damage else None


def verify(connection: sqlite3.Connection, path: Path) -> None:
    """Read every page, from the disk."""
    connection.execute("PRAGMA shrink_memory")
    (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise damaged(path, f"is damaged ({verdict.splitlines()[-1]})")


class Integrity:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        verify(connection, path)
        self._connection = connection
        self._path = path
        files = (path, path.resolve().with_name(f"{path.resolve().name}-wal"))
        self._originals = {file: file.stat() for file in files if file.exists()}
        self._stamps = self._stamped()
        self._checkpointed = self._in_main_file()
        self._corrupt = ""  # A file that was moved can be put back, but this lasts.

    @contextmanager
    def around_work(self) -> Iterator[None]:
        """Raise `Damaged` unless the work was done in the store that a restart would find."""
        self._check_in_place()
        if self._corrupt:
            raise Damaged(self._corrupt)
        try:
            self._check_others_writes()
            try:
                yield
            finally:
                self._note_own_writes()
        except (Damaged, sqlite3.Error) as error:
            damage = error if isinstance(error, Damaged) else damage_in(error, self._path)
            if damage is None:
                raise
            self._corrupt = str(damage)
            raise damage from None
        self._check_in_place()

    def _check_others_writes(self) -> None:
        """Files that have changed since our last work were written by somebody else."""
        if (stamps := self._stamped()) == self._stamps:
            return
        if stamps and not stamps[0][0]:  # To SQLite, that is a sound store with nothing in it.
            raise damaged(self._path, "has been emptied")
        verify(self._connection, self._path)
        # Another program's checkpoint only brings the file forward. A copy over it takes it back.
        before, now = self._checkpointed, self._in_main_file()
        if before and now and (now[0] != before[0] or now[1] < before[1] or now[2] < before[2]):
            raise damaged(self._path, "has been overwritten with an older or another store")

    def _note_own_writes(self) -> None:
        before, self._stamps = self._stamps, self._stamped()
        if before[:1] != self._stamps[:1]:
            self._checkpointed = self._in_main_file()

    def _check_in_place(self) -> None:
        for file, original in self._originals.items():
            if fate := pinned.fate(file, original):
                part = "" if file == self._path else f"has lost its log: {file.name} "
                raise damaged(self._path, part + fate)

    def _stamped(self) -> list[_Stamp]:
        with suppress(OSError):
            return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self._originals)]
        return []

    def _in_main_file(self) -> tuple[str, float, int] | None:
        """Whose store the file is without its log, and how far its inbox and records have come."""
        query = (
            "SELECT value, (SELECT total(seq) FROM sqlite_sequence),"
            " (SELECT coalesce(max(rowid), 0) FROM records)"
            " FROM meta WHERE name = 'installation'"
        )
        uri = f"{self._path.absolute().as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as alone:
            found: tuple[str, float, int] | None = alone.execute(query).fetchone()
            return found
        return None
