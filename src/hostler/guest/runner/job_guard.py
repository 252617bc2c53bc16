"""Turning away a job that GitHub gave a runner before the coordinator could withdraw it.

That is a public repository's job in a pool without `allow_public`, just after a change on GitHub;
or another run's job on a machine that has run jobs, since any workflow can name a claim's label.

The runner's job-started hook comes before every step and every container. A hook that merely fails
would let `if: always()` steps run. So this one shuts the worker down, which skips them all and
fails the job.
"""

import os
import re
import shlex
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Optional

HOOK = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
_NAME = "check-job.sh"
_MAX_ENV_BYTES = 1 << 20
_REFUSE = """\
refuse() {
  echo "::error::$1"
  kill -TERM "$PPID"
  sleep 60 || true
  kill -KILL "$PPID"
  exit 1
}
"""
_CHECK_CLAIM = """\
if [ "$GITHUB_RUN_ID" != {run_id} ]; then
  refuse "This machine is claimed by run {run_id}, and holds what earlier jobs left."
fi
"""
# Only GitHub's word refuses a job: an event that does not describe its repository passes.
_CHECK_PRIVATE = """\
if [ "$({python} -I -S -c {program} "$GITHUB_EVENT_PATH" 2>/dev/null)" = False ]; then
  refuse "This runner serves no public repository, and this run began in one."
fi
"""
_PRINT_PRIVATE = (
    'import json, sys; print(json.load(open(sys.argv[1], "rb"))["repository"]["private"])'
)


def install(
    folder: Path, env: Mapping[str, str], *, private_only: bool, claim_label: str
) -> dict[str, str]:
    """Write the hook, if it has anything to check, and return the variables that turn it on."""
    if not (private_only or claim_label):
        return {}
    path, script = folder / _NAME, _REFUSE
    if private_only:
        python, program = shlex.quote(sys.executable), shlex.quote(_PRINT_PRIVATE)
        script += _CHECK_PRIVATE.format(python=python, program=program)
    if claim_label:
        script += _CHECK_CLAIM.format(run_id=shlex.quote(claim_label.rpartition("-")[2]))
    in_file = _hook_in_env_file(folder, besides=str(path))
    if theirs := env.get(HOOK, "") if in_file is None else in_file:
        script += f"exec {shlex.join(_command_for(theirs, folder))}\n"
    # Jobs can write to this folder, so no link that one of them left is followed.
    path.unlink(missing_ok=True)
    with path.open("x") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(script)
    # The runner lets `.env` override its environment, and a later line an earlier one.
    if in_file is not None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW
        with os.fdopen(os.open(folder / ".env", flags), "w") as file:
            file.write(f"\n{HOOK}={path}\n")
    return {HOOK: str(path)}


def _command_for(hook: str, folder: Path) -> list[str]:
    """Run the operator's own hook as the runner would have, which goes by the name's ending."""
    if hook.endswith(".sh"):
        return ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", hook]
    if hook.endswith(".ps1"):
        return ["pwsh", "-command", f". '{hook}'"]
    if hook.endswith(".js"):
        # The oldest of the runner's own from version 20 asks the least of the system.
        return [str(min(folder.glob("externals/node[2-9][0-9]/bin/node"), default="node")), hook]
    complaint = f"::error::{HOOK} must name a .sh, .ps1 or .js file, not {hook}"
    return ["sh", "-c", 'echo "$0"; exit 1', complaint]


def _hook_in_env_file(folder: Path, besides: str) -> Optional[str]:
    with suppress(OSError):
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(folder / ".env", flags), errors="replace") as file:
            info = os.fstat(file.fileno())
            if stat.S_ISREG(info.st_mode) and info.st_nlink == 1:
                named = re.findall(rf"(?m)^{HOOK}=(.*)$", file.read(_MAX_ENV_BYTES))
                return next((str(each) for each in reversed(named) if each != besides), None)
    return None
