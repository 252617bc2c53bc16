"""The runner as seen from outside: one supervised process, its output, and any worker.

A runner takes one job. A workflow chooses that job's name, and the listener prints it, so the
output cannot be trusted once "Running job" has appeared. That line is a latch, and the job is over
when the listener and its worker have exited.
"""

import re
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Optional

from hostler.guest.logs import WINDOW_BYTES, last_line, read_from
from hostler.guest.processes import Command, Family, Process, reap, send, spawn, with_descendants

_WORKER = re.compile(r"(^|/)Runner\.Worker( |$)")
_LISTENER = re.compile(r"/Runner\.Listener run( |$)")
_FREEZE_S = 2.0


class Progress(NamedTuple):
    """What has been seen so far. It is replaced whole, so that any thread can put it in a note."""

    jobs: int = 0  # since boot; the rest is about the present runner
    ended_at: float = 0.0  # when the last job was seen to be over
    reuse: bool = False  # the machine outlives the runner's job
    read_bytes: int = 0
    listened: bool = False
    had_job: bool = False
    began_at: Optional[float] = None  # of the job that is running

    @property
    def busy(self) -> bool:
        return self.began_at is not None

    def with_job(self) -> "Progress":
        began_at = time.monotonic()
        return self._replace(jobs=self.jobs + 1, listened=True, had_job=True, began_at=began_at)

    def with_line(self, line: bytes) -> "Progress":
        if self.had_job:
            return self
        if b"Running job: " in line:
            return self.with_job()
        return self._replace(listened=True) if b"Listening for Jobs" in line else self


class Runner:
    def __init__(self, output: Path, family: Family) -> None:
        self.output = output
        # The listener, or a step on the way to it, which is frozen and killed in just the same way.
        self.pid: Optional[int] = None
        self.exit_code: Optional[int] = None
        self.progress = Progress()
        self._family = family

    def start(self, command: Command) -> None:
        self.pid, self.exit_code = spawn(command), None

    def start_afresh(self, *, reuse: bool) -> None:
        """Forget the last runner, which is dead, and its output."""
        with suppress(FileNotFoundError):
            self.output.unlink()
        self.pid = None
        self.progress = Progress(self.progress.jobs, self.progress.ended_at, reuse)

    def observe(self) -> None:
        """Bring the attributes up to date. Cheap: it does not list processes."""
        codes = reap()
        if self.pid and self.pid in codes:
            self.exit_code, self.pid = codes[self.pid], None
        seen = self.progress
        while not seen.had_job and (lines := self._lines_from(seen.read_bytes)):
            for line in lines.split(b"\n"):
                seen = seen.with_line(line)
            seen = seen._replace(read_bytes=seen.read_bytes + len(lines))
        self.progress = seen

    def _lines_from(self, offset: int) -> bytes:
        """Return whole lines, or a piece of one that is too long to wait for."""
        piece = read_from(self.output, offset)
        return piece[: piece.rfind(b"\n") + 1] or (piece if len(piece) == WINDOW_BYTES else b"")

    def look_for_job(self) -> bool:
        """Look at the processes too, because a full disk swallows the listener's output."""
        working = bool(_workers(self._family.members()))
        self.observe()  # second, because a job's line comes before its worker
        if working and not self.progress.busy:
            self.progress = self.progress.with_job()
        return self.progress.busy

    def job_is_over(self) -> bool:
        """Say so, and if it is, count the machine as waiting from now."""
        over = not self.is_running()
        if over and self.progress.busy:
            self.progress = self.progress._replace(began_at=None, ended_at=time.monotonic())
        return over

    def forget_if_dead(self) -> None:
        """A dead listener still answers signals until its parent reaps it, if that ever does."""
        if not self._own():
            self.pid = None

    def is_running(self) -> bool:
        self.observe()
        # On macOS the watchdog cannot adopt a dead guest's listener, and so never reaps it.
        return bool((self.pid and send(self.pid, 0)) or _workers(self._family.members()))

    def awaits_job(self) -> bool:
        listeners = [each for each in self._family.members() if _LISTENER.search(each.command)]
        return bool(listeners) and not self.look_for_job()

    def kill_unless_busy(self) -> bool:
        """Kill the runner and return True, unless it has a job.

        The listener is frozen first, so that it cannot start one between the look and the kill.
        """
        give_up_at = time.monotonic() + _FREEZE_S
        while (own := self._own()) and own.state not in "Tt" and time.monotonic() < give_up_at:
            send(own.pid, signal.SIGSTOP)
            time.sleep(0.002)
        try:
            if self.look_for_job():
                return False
            self.kill()
            return True
        finally:
            if own and self.pid:
                send(own.pid, signal.SIGCONT)

    def cancel_job(self) -> None:
        """Interrupt the listener, which tells its worker and GitHub; or else the worker."""
        own = self._own()
        for each in [own] if own else _workers(self._family.members()):
            send(each.pid, signal.SIGINT)

    def kill(self) -> None:
        def choose(members: list[Process]) -> list[Process]:
            own = [each for each in members if each.pid == self.pid]
            return with_descendants([each.pid for each in own + _workers(members)], members)

        self._family.kill(choose)
        self.observe()

    def last_words(self) -> str:
        """Return the last line of output. After a job has begun, that may be the job's."""
        return last_line(self.output)

    def _own(self) -> Optional[Process]:
        members = self._family.members() if self.pid else []
        return next((each for each in members if each.pid == self.pid), None)


def _workers(members: list[Process]) -> list[Process]:
    return [each for each in members if _WORKER.search(each.command)]


def describe_exit(code: Optional[int]) -> str:
    if code is None:
        return "exited unobserved"
    return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
