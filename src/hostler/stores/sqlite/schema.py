"""The file's tables, and their version, which is SQLite's `user_version`.

Facts and records are JSON, so a new field with a default needs no migration.
"""

import sqlite3
from pathlib import Path

from hostler.core.model.errors import Refused

FILE = "hostler.db"  # in `state_dir`

# There is one script for each version. Add to the end; never edit one that has been released.
_MIGRATIONS = (
    """
    CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE inbox (receipt INTEGER PRIMARY KEY AUTOINCREMENT, fact BLOB NOT NULL);
    CREATE TABLE records (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        version INTEGER NOT NULL,
        ended_at REAL,
        body BLOB NOT NULL,
        PRIMARY KEY (kind, key)
    );
    CREATE INDEX records_by_end ON records (kind, ended_at, key);
    """,
)

VERSION = len(_MIGRATIONS)


def version_of(connection: sqlite3.Connection, path: Path) -> int:
    """Return the file's version, and refuse one that is newer than ours."""
    found: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if found > VERSION:
        raise Refused(
            f"{path} has format {found}, and this Hostler reads up to {VERSION}. Upgrade Hostler."
        )
    return found


def connect(path: Path) -> sqlite3.Connection:
    """Open the file for this thread, making it or bringing it up to date first."""
    path.touch(mode=0o600)
    connection = sqlite3.connect(path, isolation_level=None, timeout=5)
    try:
        found = version_of(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        for version, script in enumerate(_MIGRATIONS[found:], start=found + 1):
            connection.executescript(
                f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {version}; COMMIT;"
            )
    except BaseException:
        connection.close()
        raise
    return connection
