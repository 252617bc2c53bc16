"""Keeping another run's job from starting on a machine that has run jobs.

Any workflow can name a claim's label, and GitHub may give it the runner before the coordinator has
heard of it. The runner's job-started hook comes before every step and every container, so it can
still turn such a job away. A hook that merely fails would let `if: always()` steps run. So this one
shuts the worker down, which skips them all and fails the job.
"""

import os
import re
import shlex
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from hostler.guest.logs import log

HOOK = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
_NAME = "check-claim.sh"
_MAX_ENV_BYTES = 1 << 20
_SCRIPT = """\
if [ "$GITHUB_RUN_ID" != {run_id} ]; then
  echo "::error::This machine is claimed by run {run_id}, and holds what earlier jobs left."
  kill -TERM "$PPID"
  sleep 60 || true
  kill -KILL "$PPID"
  exit 1
fi
"""


def install(folder: Path, label: str, env: Mapping[str, str]) -> dict[str, str]:
    """Write the hook for a claim's runner, and return the variables that make the runner use it."""
    run_id, path = label.rpartition("-")[2], folder / _NAME
    in_file = _hook_in_env_file(folder, besides=str(path))
    theirs = in_file or env.get(HOOK, "")
    if theirs and not theirs.endswith(".sh"):
        log(f"jobs are not checked against their claim, because {HOOK} is not a .sh file")
        return {}
    script = _SCRIPT.format(run_id=shlex.quote(run_id))
    if theirs:
        script += f"exec bash -e {shlex.quote(theirs)}\n"
    # Jobs can write to this folder, so no link that one of them left is followed.
    path.unlink(missing_ok=True)
    with path.open("x") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(script)
    if in_file:  # The runner lets `.env` override its environment, and a later line an earlier one.
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW
        with os.fdopen(os.open(folder / ".env", flags), "w") as file:
            file.write(f"\n{HOOK}={path}\n")
    return {HOOK: str(path)}


def _hook_in_env_file(folder: Path, besides: str) -> str:
    with suppress(OSError):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(folder / ".env", flags), errors="replace") as file:
            info = os.fstat(file.fileno())
            if stat.S_ISREG(info.st_mode) and info.st_nlink == 1:
                named = re.findall(rf"(?m)^{HOOK}=(.+)$", file.read(_MAX_ENV_BYTES))
                return next((str(each) for each in reversed(named) if each != besides), "")
    return ""
