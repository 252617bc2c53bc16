"""One connection on one thread, with group commit.

Work that arrives while a transaction is being synced waits, and shares the next one. So a burst
of webhooks costs a few syncs, and each caller still returns only once its own work is on disk.

Each step of a statement lets go of the GIL, and may wait 5 ms to have it back from a busy loop. So
like work is also done together, in few statements.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hostler.core.model.errors import Damaged, Refused, Unavailable
from hostler.stores.sqlite import integrity, schema

T = TypeVar("T")
Item = TypeVar("Item")
Work = Callable[[sqlite3.Connection, list[Item]], Sequence[T]]  # a result for each item

MAX_WAITING = 10_000
LOOK_EVERY_S = 1
# Left to itself, SQLite keeps the last 4 MB of changes in its log alone, where a copy of the file
# would lack them.
CHECKPOINT_AFTER_S = 1


class _Call(NamedTuple):
    work: Work[Any, Any]
    item: Any
    done: asyncio.Future[Any]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage = ""  # As last found.
        self._integrity: integrity.Integrity | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._connection: sqlite3.Connection | None = None
        self._waiting: list[_Call] = []
        self._committer: asyncio.Task[None] | None = None
        self._next_checkpoint: asyncio.TimerHandle | None = None

    async def open(self) -> None:
        try:
            self._connection = await self._on_thread(lambda: schema.connect(self.path))
            self._integrity = await self._on_thread(
                integrity.Integrity, self._connection, self.path
            )
        except (sqlite3.Error, OSError) as error:
            if damage := integrity.damage_in(error, self.path):
                raise damage from None
            raise Refused(
                f"Cannot open the store {self.path}: {error}. "
                "Check state_dir and its permissions, and that its disk has room."
            ) from error

    async def watch(self) -> None:
        """Keep `damage` up to date while nothing else uses the store, until cancelled."""
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with suppress(Unavailable):
                await self.run(lambda _: None)

    async def drain(self) -> None:
        if self._committer:
            await self._committer

    async def close(self) -> None:
        await self.drain()
        if self._next_checkpoint:
            self._next_checkpoint.cancel()
        if self._integrity:
            await self._on_thread(self._integrity.close)
        if self._connection:
            await self._on_thread(self._connection.close)
        self._thread.shutdown()

    def checkpoint(self) -> asyncio.Future[None]:
        """Move the log's changes into the file. If that fails, they are still safe in the log."""
        if self._next_checkpoint:
            self._next_checkpoint.cancel()
        self._next_checkpoint = None
        return asyncio.get_running_loop().run_in_executor(self._thread, self._checkpoint)

    def _checkpoint(self) -> None:
        """The log is emptied too, or a crash would leave it to be laid over a restored file."""
        db, checks = self._connection, self._integrity
        assert db is not None
        assert checks is not None
        (patience_ms,) = db.execute("PRAGMA busy_timeout").fetchone()
        db.execute("PRAGMA busy_timeout = 0")  # No webhook is to wait for another's long read.
        with suppress(sqlite3.Error, Damaged), checks.around_work():
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        db.execute(f"PRAGMA busy_timeout = {patience_ms}")

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Run `work` in a transaction. If it raises, nothing of its own is kept."""
        return await self.run_together(lambda db, _: [work(db)], None)

    async def run_together(self, work: Work[Item, T], item: Item) -> T:
        """Like `run`, but queued neighbours with the same `work` share one call of it."""
        if len(self._waiting) >= MAX_WAITING:
            raise Unavailable(f"The store {self.path} is too far behind. Check its disk.")
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Call(work, item, done))
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_waiting())
        return await done

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            results = await self._on_thread(self._commit, group)
            self._next_checkpoint = self._next_checkpoint or asyncio.get_running_loop().call_later(
                CHECKPOINT_AFTER_S, self.checkpoint
            )
            for (_, _, done), result in zip(group, results, strict=True):
                if done.cancelled():
                    continue
                if isinstance(result, Exception):
                    done.set_exception(result)
                else:
                    done.set_result(result)

    def _commit(self, group: list[_Call]) -> list[Any]:
        try:
            results = self._checked_commit(group)
        except Damaged as damage:
            self.damage = str(damage)
            return [Damaged(self.damage) for _ in group]
        except sqlite3.Error as error:
            message = f"The store {self.path} failed: {error}. Check its disk."
            return [Unavailable(message) for _ in group]
        self.damage = ""
        return results

    def _checked_commit(self, group: list[_Call]) -> list[Any]:
        connection, checks = self._connection, self._integrity
        assert connection is not None
        assert checks is not None
        with checks.around_work(), connection:
            connection.execute("BEGIN")
            return [
                result
                for work, calls in groupby(group, key=lambda call: call.work)
                for result in _attempt(work, connection, [call.item for call in calls])
            ]

    async def _on_thread(self, call: Callable[..., T], *args: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *args)


def _attempt(
    work: Work[Any, Any], connection: sqlite3.Connection, items: list[Any]
) -> Sequence[Any]:
    """An error in `work` fails only its callers. A database error fails the whole group."""
    connection.execute("SAVEPOINT work")
    try:
        results = work(connection, items)
    except sqlite3.Error:
        raise
    except Exception as error:
        connection.execute("ROLLBACK TO work")
        results = [error] * len(items)
    connection.execute("RELEASE work")
    return results
