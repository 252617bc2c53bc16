"""`hostler`, noting the CPU time of each pass, and of each long turn of its event loop."""

import asyncio
import gc
import sys
import time
from pathlib import Path

from hostler.cli import main
from hostler.coordinator import Coordinator

LONG_TURN_MS = 5

# Beside the configuration. A line is: kind, when it ended, milliseconds, what it was.
notes = Path(sys.argv[-1]).with_name("timings").open("a", buffering=1)
collecting = {}  # the CPU time at each phase of the last collection


def timed(kind, call, least_ms=0):
    def wrapper(self, *args):
        began = time.thread_time()
        call(self, *args)
        if (took_ms := 1000 * (time.thread_time() - began)) >= least_ms:
            print(kind, time.monotonic(), took_ms, _where(self), file=notes)

    return wrapper


def _where(handle):
    """Where the task that took this turn now waits."""
    task = getattr(getattr(handle, "_callback", None), "__self__", None)
    names, step = [], task.get_coro() if isinstance(task, asyncio.Task) else None
    while hasattr(step, "cr_await"):
        names.append(step.__qualname__)
        step = step.cr_await
    return "/".join(names[-4:]) or "-"


def _note_collection(phase, info):
    """The garbage collector's share of a turn would otherwise be laid on whatever it interrupts."""
    collecting[phase] = time.thread_time()
    if (
        phase == "stop"
        and (took_ms := 1000 * (collecting["stop"] - collecting["start"])) >= LONG_TURN_MS
    ):
        print("gc", time.monotonic(), took_ms, info["generation"], file=notes)


gc.callbacks.append(_note_collection)
Coordinator._pass = timed("pass", Coordinator._pass)
asyncio.Handle._run = timed("turn", asyncio.Handle._run, LONG_TURN_MS)
main()
