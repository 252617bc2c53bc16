"""What the runner's `_diag` folder says that its console and its exit code do not.

The listener prints nothing while it acquires a job, and exits 0 whatever became of its worker. But
each of the two keeps a trace, and with RUNNER_PERFLOG set it also notes each step as it takes it.
Files that are missing prove nothing, since the disk may be full.
"""

import re
from pathlib import Path
from typing import NamedTuple, Optional

from hostler.guest.logs import last_lines
from hostler.guest.runner import console

_OFFERED = re.compile(r"^MessageReceived_\w*JobRequest:", re.MULTILINE)
_WORKER_EXIT = re.compile(r"JobDispatcher\] Worker finished for job \S+ Code: (-?\d+)")
_ABOUT_THE_WORKER = re.compile(r"\[[^]]* (JobDispatcher|ProcessInvokerWrapper)\] \S")
_ORDERLY_EXITS = range(100, 106)  # 100 plus the job's result
_SIGNALLED = 128  # .NET adds the signal's number to this, as a shell does


class WorkerFault(NamedTuple):
    detail: str
    broken: bool = False  # The job did not cause the fault, so the next job would fare no better.


class Diagnostics(NamedTuple):
    """One listener's diagnostics. Each listener has its own folder of steps, inside `_diag`."""

    steps_folder: Path

    def steps_size(self) -> int:
        """How many bytes of steps the listener has noted. The file only grows."""
        try:
            return (self.steps_folder / "Runner.perf").stat().st_size
        except OSError:
            return 0

    def offered(self) -> bool:
        """Say whether GitHub has offered a job. The listener notes that before it acts."""
        return bool(_OFFERED.search(last_lines(self.steps_folder / "Runner.perf")))

    def worker_fault(self) -> Optional[WorkerFault]:
        """Say why the worker did not see its job through, if it did not."""
        trace = "\n".join(self._trace("Runner"))
        codes = [int(code) for code in _WORKER_EXIT.findall(trace)]
        if codes and codes[-1] in _ORDERLY_EXITS:
            return None
        summoned = "StartingWorkerProcess" in self._steps("Runner")
        if summoned and "WorkerJobMessageReceived" not in self._steps("Worker"):
            return WorkerFault("Runner.Worker could not start; mend the image", broken=True)
        if "JobDispatcher] Unable to renew job request" in trace:
            return WorkerFault("it could not renew its job's lease with GitHub, so never began it")
        if not codes:
            return None
        if (code := codes[-1]) > _SIGNALLED:
            return WorkerFault(f"Runner.Worker was killed by signal {code - _SIGNALLED}")
        return WorkerFault(f"Runner.Worker crashed with code {code}")

    def tails(self) -> dict[str, list[str]]:
        """Return what the two traces say of the worker, by their files' names."""
        return {
            "_diag/Runner": list(filter(_ABOUT_THE_WORKER.match, self._trace("Runner"))),
            "_diag/Worker": self._trace("Worker") if self._steps("Worker") else [],
        }

    def _steps(self, program: str) -> str:
        return last_lines(self.steps_folder / f"{program}.perf")

    def _trace(self, program: str) -> list[str]:
        # We may be root, and a job could leave a link to a file that it may not read.
        files = self.steps_folder.parent.glob(f"{program}_*.log")
        newest = max((each for each in files if not each.is_symlink()), default=None)
        return console.tail(newest) if newest else []
