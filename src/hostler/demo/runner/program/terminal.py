"""The console and the trace. Lines are whole, unbuffered and in UTF-8, whatever the locale.

The trace goes to a file in `_diag`, and also to the console if a variable asks for that. Most of
the console's lines are traced first, so they then appear twice.
"""

import contextlib
import os
import time
from pathlib import Path

from .installation import ROOT, is_on

_STDOUT, _STDERR = 1, 2
_FRAMES = (
    "   at GitHub.Runner.Listener.Runner.ExecuteCommand(CommandSettings command)",
    "   at GitHub.Runner.Listener.Program.MainAsync(IHostContext context, String[] args)",
)


class _Trace:
    program = ""
    file: int | None = None


def open_trace(program: str) -> None:
    path = ROOT / "_diag" / time.strftime(f"{program}_%Y%m%d-%H%M%S-utc.log", time.gmtime())
    path.parent.mkdir(exist_ok=True)
    _Trace.program = program
    _Trace.file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def traces_to_console() -> bool:
    return is_on("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT")


def trace(source: str, message: str, level: str = "INFO") -> None:
    header = f"{_now()} {level:4} {source}]"
    if _Trace.file is not None:
        _write(_Trace.file, f"[{header} {message}")
    if traces_to_console():
        for line in message.split("\n"):
            _write(_STDOUT, f"[{_Trace.program.upper()} {header} {line}")


def trace_error(source: str, error: BaseException) -> None:
    trace(source, "\n".join([f"{type(error).__name__}: {error}", *_FRAMES]), "ERR")


def count(event: str) -> None:
    """Note when something happened, in the folder that RUNNER_PERFLOG names, if it is set."""
    if folder := os.environ.get("RUNNER_PERFLOG"):
        with contextlib.suppress(OSError):
            Path(folder).mkdir(parents=True, exist_ok=True)
            with Path(folder, f"{_Trace.program}.perf").open("a") as file:
                file.write(f"{event}:{precise_time()}\n")


def precise_time() -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{nanoseconds // 100:07}Z", time.gmtime(seconds))


def say(line: str) -> None:
    trace("Terminal", f"WRITE LINE: {line}")
    _write(_STDOUT, line)


def say_untraced(line: str) -> None:
    _write(_STDOUT, line)


def complain(line: str) -> None:
    trace("Terminal", f"WRITE ERROR: {line}", "ERR")
    _write(_STDERR, line)


def stamped(line: str) -> str:
    return f"{_now()}: {line}"


def _now() -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime())


def _write(descriptor: int, line: str) -> None:
    with contextlib.suppress(OSError):  # The runner outlives its reader.
        os.write(descriptor, f"{line}\n".encode(errors="replace"))
