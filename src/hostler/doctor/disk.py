"""`state_dir`, and the SQLite store in it. Neither is made, migrated or locked."""

import asyncio
import os
import shlex
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

from hostler.core.checks import Check, Verdict, failure, ok, warning
from hostler.stores.sqlite import schema

LITTLE_MIB = 1024
TOO_LITTLE_MIB = 64


def folder_check(state_dir: Path) -> Check:
    return Check("state_dir", "", partial(asyncio.to_thread, _folder, state_dir))


def sqlite_check(state_dir: Path, folder: Check) -> Check:
    work = partial(asyncio.to_thread, _store, state_dir / schema.FILE)
    return Check("store", "", work, [folder])


def nearest(path: Path) -> Path:
    """The path itself, or the part of it that exists."""
    return next(each for each in (path, *path.parents) if os.path.lexists(each))


def _folder(state_dir: Path) -> Verdict:
    found = nearest(state_dir)
    if not (found.is_dir() and os.access(found, os.R_OK | os.W_OK | os.X_OK)):
        return failure(
            f"{found} is not a folder that this user can write to. Run this as the user that "
            "runs Hostler, or change `state_dir`."
        )
    free_mib = shutil.disk_usage(found).free >> 20
    if free_mib < LITTLE_MIB:
        judge = failure if free_mib < TOO_LITTLE_MIB else warning
        return judge(
            f"The disk of {found} has {free_mib} MiB free. Make room, or move `state_dir`."
        )
    if found != state_dir:
        return ok(f"{state_dir} can be made, with {free_mib >> 10} GiB free.")
    if found.stat().st_mode & 0o077:
        return warning(f"Other users can look in it. Run: chmod 700 {shlex.quote(str(found))}")
    return ok(f"{state_dir} is private, with {free_mib >> 10} GiB free.")


def _store(path: Path) -> Verdict:
    if not path.exists():
        return ok(f"`hostler serve` will make {path}.")
    if not os.access(path, os.R_OK | os.W_OK):
        return failure(f"This user cannot write to {path}. Run Hostler as its owner, or chown it.")
    # Even a reader would leave a write-ahead log behind, so it heeds one only if there is one.

    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as store:
            found = schema.version_of(store, path)
            store.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.Error as error:
        return failure(f"Cannot read {path}: {error}. Restore it, or move it away to start afresh.")
    return ok(f"{path} is SQLite, in format {found}.")
