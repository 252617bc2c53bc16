"""The check of `state_dir`, which does not make it."""

import asyncio
import os
import shlex
import shutil
from functools import partial
from pathlib import Path

from hostler.agent.files import nearest
from hostler.core.checks import Check, Verdict, failure, ok, warning

LITTLE_MIB = 1024
TOO_LITTLE_MIB = 64


def folder_check(state_dir: Path) -> Check:
    return Check("state_dir", "", partial(asyncio.to_thread, _folder, state_dir))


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
