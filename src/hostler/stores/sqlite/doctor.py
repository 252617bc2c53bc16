"""`doctor`'s check of the SQLite store, which it does not make, migrate or lock."""

import asyncio
import os
import sqlite3
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

from hostler.core.checks import Check, Examination, Verdict, failure, ok
from hostler.stores.sqlite import integrity, schema

READ_FOR_S = 10  # Half of the time that a check has.


def checks(examination: Examination) -> list[Check]:
    work = partial(asyncio.to_thread, _store, examination.config.state_dir / schema.FILE)
    return [Check("store", "", work, [examination.state_dir])]


def _store(path: Path) -> Verdict:
    if not path.exists():
        return ok(f"`hostler serve` will make {path}.")
    if not os.access(path, os.R_OK | os.W_OK):
        return failure(f"This user cannot write to {path}. Run Hostler as its owner, or chown it.")
    # Even `mode=ro` leaves a write-ahead log behind, so it is used only if one is there already.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as store:
            found = schema.version_of(store, path)
            whole = _verified_in_time(store, path)
    except sqlite3.Error as error:
        return failure(f"Cannot read {path}: {error}. Restore it, or move it away to start afresh.")
    rest = "" if whole else " It is too large to read whole here. `serve` does that as it runs."
    return ok(f"{path} is SQLite, in format {found}.{rest}")


def _verified_in_time(store: sqlite3.Connection, path: Path) -> bool:
    limit = threading.Timer(READ_FOR_S, store.interrupt)
    limit.start()
    try:
        integrity.verify(store, path)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
        return False
    finally:
        limit.cancel()
        limit.join()
    return True
