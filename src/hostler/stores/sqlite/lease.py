"""The lease on a SQLite store: a file lock, which dies with its process and is never renewed."""

import fcntl
import os
from pathlib import Path
from typing import TextIO

from hostler.agent import pinned
from hostler.core.model.errors import Damaged, LeaseLost
from hostler.stores.lease import BaseLease
from hostler.stores.sqlite.database import Database


class FileLease(BaseLease):
    """The locked file holds its holder's address."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        self._lock: TextIO | None = None

    async def take(self) -> None:
        self._raise_if_damaged()
        if self._lock:
            return
        # The lock has a file of its own, because closing any descriptor of the database would
        # drop SQLite's locks.
        path = self._database.path.resolve()
        lock = path.with_name(f"{path.name}.lock").open("a+", encoding="utf-8")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with lock:
                lock.seek(0)
                self._on_leader(lock.read())
            self._contested.set()
            raise LeaseLost(
                f"Another hostler serve is already using {path}. "
                "Stop it, or give this one another state_dir."
            ) from None
        self._lock = lock
        lock.truncate(0)
        lock.write(self._address())
        lock.flush()
        self._on_leader("")

    async def confirm(self) -> None:
        self._raise_if_damaged()
        if self._lock and pinned.fate(Path(self._lock.name), os.fstat(self._lock.fileno())):
            # A lock on a file with no name keeps nobody out, so it has to be taken afresh.
            await self._database.run(lambda _: None)
            await self.release()
        if not self._lock:
            raise LeaseLost(f"This process does not hold the lock on {self._database.path}.")

    def _raise_if_damaged(self) -> None:
        if self._database.damage:
            raise Damaged(self._database.damage)

    async def release(self) -> None:
        """Writes that are already queued finish first, so that none lands under the next holder."""
        lock, self._lock = self._lock, None
        if lock:
            with lock:
                await self._database.drain()
