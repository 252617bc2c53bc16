"""A step's shell, and what steps leave running (src/Runner.Sdk/ProcessInvoker.cs).

Steps stay in the runner's process group. Cancelling one signals its shell alone.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from .installation import scaled

# Each signal of a cancellation, and how long the shell is given after it.
_ESCALATION = ((signal.SIGINT, 7.5), (signal.SIGTERM, 2.5), (signal.SIGKILL, 60.0))
_OUTPUT_GRACE_S = 5.0  # After the shell's exit, its children may still hold its output open.
_LOOK_S = 0.02


def run_script(
    script: Path, is_cancelled: Callable[[], bool], write: Callable[[list[str]], None]
) -> int:
    """Return the shell's exit code."""
    program = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
    # The real runner does not quote the path, so a space splits it into several arguments.
    shell = subprocess.Popen(
        [program, "-e", *str(script).split(" ")],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    exited = threading.Event()
    output = _Output(shell, write)

    def await_exit() -> None:
        shell.wait()
        exited.set()

    threading.Thread(target=await_exit, daemon=True).start()
    while not exited.wait(_LOOK_S):
        if is_cancelled():
            for number, real_s in _ESCALATION:
                if not exited.is_set():
                    os.kill(shell.pid, number)
                    exited.wait(scaled(real_s))
    output.finish()
    return shell.returncode if shell.returncode >= 0 else 128 - shell.returncode


class _Output:
    def __init__(
        self, shell: "subprocess.Popen[bytes]", write: Callable[[list[str]], None]
    ) -> None:
        assert shell.stdout
        self._pipe = shell.stdout
        self._write: Callable[[list[str]], None] | None = write
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def finish(self) -> None:
        self._reader.join(scaled(_OUTPUT_GRACE_S))
        self._write = None

    def _read(self) -> None:
        for line in self._pipe:
            if write := self._write:
                write([line.decode(errors="replace").rstrip("\r\n")])


def kill_orphans(marker: str) -> list[int]:
    """Kill each other process that has `marker`, as NAME=VALUE, in its environment."""
    orphans = [
        pid for pid, text in _environments() if marker.encode() in text and pid != os.getpid()
    ]
    for pid in orphans:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    return orphans


def _environments() -> list[tuple[int, bytes]]:
    if sys.platform == "darwin":
        command = ["/bin/ps", "-A", "-E", "-ww", "-opid=", "-ocommand="]
        rows = subprocess.run(command, capture_output=True, env={}).stdout.splitlines()
        return [(int(row.split()[0]), row) for row in rows if row.split()[0].isdigit()]
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It has ended meanwhile, or is another user's.
            found.append((int(process.name), (process / "environ").read_bytes()))
    return found
