"""Starting the runner's listener on this host, which shows whether its libraries are there.

Only this driver uses the host's libraries. In a container or a VM, the guest installs them.
"""

import asyncio
import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from hostler.agent.doctor import HostExamination
from hostler.agent.drivers.process.driver import cached_runner
from hostler.agent.drivers.process.work_folder import ALTERNATIVES, objection
from hostler.agent.drivers.sessions import inherited_environment
from hostler.core.checks import Check, Verdict, failure, ok, skipped, warning
from hostler.core.model.pools import Pool
from hostler.guest.provisioning.account import LISTENER
from hostler.guest.runner.installed import has_runner
from hostler.guest.runner.process import describe_exit

START_S = 15
_WORKER = "bin/Runner.Worker"
_MEND = "On Linux, the runner's bin/installdependencies.sh installs the libraries that it needs."


def checks(host: HostExamination) -> Iterator[Check]:
    env = _dotnet_settings(host.pools)
    work = partial(asyncio.to_thread, _judge, host.folder, host.agent.image, env)
    yield Check("runner", "", work, [host.driver])


def _dotnet_settings(pools: Sequence[Pool]) -> dict[str, str]:
    """Return the .NET variables that every pool sets. One of them lets .NET do without ICU."""
    shared = set.intersection(*(set(pool.env) for pool in pools)) if pools else set()
    return {name: value for name, value in shared if name.startswith("DOTNET_")}


def _judge(state: Path, image: str, env: Mapping[str, str]) -> Verdict:
    folders = [cached_runner(state)]
    folders += [Path(image)] if image else []
    verdicts = [_start(folder, env) for folder in folders if has_runner(folder)]
    if verdicts:
        return next((each for each in verdicts if each.outcome != "ok"), verdicts[0])
    if sys.platform == "linux" and not ctypes.util.find_library("icuuc"):
        return warning("This host seems to lack ICU, which the runner needs. Install libicu.")
    return skipped("The host has yet to download a runner, so there is none to start.")


def _start(folder: Path, env: Mapping[str, str]) -> Verdict:
    """Start a copy of the listener, because even `--version` writes a log into its folder."""
    if not os.access(folder / _WORKER, os.X_OK):  # the listener would find out only with a job
        return failure(f"The runner in {folder} cannot run {_WORKER}. Unpack the runner again.")
    usable = (each for each in ALTERNATIVES if os.access(each, os.W_OK) and not objection(each))
    with tempfile.TemporaryDirectory(prefix="hostler-doctor-", dir=next(usable, None)) as copy:
        shutil.copytree(folder / "bin", Path(copy, "bin"))
        if (folder / ".env").is_file():
            shutil.copyfile(folder / ".env", Path(copy, ".env"))
        try:
            done = subprocess.run(
                [Path(copy, LISTENER), "--version"],
                env={**inherited_environment(), **env, "TMPDIR": copy},
                cwd=copy,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=START_S,
            )
        except subprocess.TimeoutExpired:
            return failure(f"The runner in {folder} did not give its version in {START_S} s.")
        except OSError as error:
            mend = "Check that it is the build for this host's system and processor."
            return failure(f"The runner in {folder} cannot start: {error.strerror}. {mend}")
    if done.returncode:
        # .NET prints the cause first, and then a stack trace.
        cause = (done.stderr or done.stdout).decode(errors="replace").strip().partition("\n")[0]
        return failure(
            f'The runner in {folder} {describe_exit(done.returncode)}: "{cause}" {_MEND}'
        )
    return ok(f"The runner in {folder} starts.")
