"""The listener's part in one job (src/Runner.Listener/JobDispatcher.cs).

In order: the console's line, the first renewal of the lease, the worker, and once the worker has
exited, a second line. The worker reports the result itself. The second line is only the listener's
opinion: once it has asked the worker to stop, it names that as the result, whatever happened.
"""

import contextlib
import json
import queue
import subprocess
import threading
import time
from collections.abc import Callable

from .client import web
from .client.run_service import Job, Result
from .installation import BIN, scaled
from .terminal import count, say, say_untraced, stamped, trace, trace_error, traces_to_console

CANCEL, SHUT_DOWN = "CancelRequest", "RunnerShutdown"  # What the worker can be told.

_LINE_DELAY_S = 0.05  # The least that the real one was seen to take. It is not scaled.
_RENEWAL_S = 60.0
_FIRST_RENEWAL_TRIES = 6
_RENEWED, _LEASE_LOST, _EXITED = "renewed", "lease lost", "exited"


class Dispatch:
    def __init__(self, job: Job, previous: "Dispatch | None", on_end: Callable[[], None]) -> None:
        self.job = job
        self.ended = threading.Event()
        self._previous = previous
        self._on_end = on_end
        self._events: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._worker: subprocess.Popen[bytes] | None = None
        self._crash_output: list[str] = []
        _in_background(self._run)

    def stop(self, request: str) -> None:
        self._events.put(request)

    def cancel(self, timeout_s: float) -> None:
        """Only a cancellation from GitHub sets a time after which the worker is killed."""
        minutes = f"cancellation timeout {timeout_s / 60:g} minutes"
        _trace(f"Job cancellation request {self.job.id} received, {minutes}.")
        self.stop(CANCEL)
        _in_background(lambda: self._kill_worker_after(max(timeout_s, 60) - 15))

    def _kill_worker_after(self, real_s: float) -> None:
        if not self.ended.wait(scaled(real_s)) and self._worker:
            self._worker.kill()

    def _run(self) -> None:
        try:
            time.sleep(_LINE_DELAY_S)
            if self._previous:
                self._previous.stop(CANCEL)
                self._previous.ended.wait()
                self._previous = None
            say(stamped(f"Running job: {self.job.name}"))
            _in_background(self._keep_lease)
            event = self._events.get()
            if event == _LEASE_LOST:
                _trace(
                    f"Unable to renew job request for job {self.job.id} for the first time, "
                    "stop dispatching job to worker."
                )
            elif event == _RENEWED:
                result = self._see_worker_out(self._start_worker())
                _trace(f"finish job request for job {self.job.id} with result: {result.name}")
                say(stamped(f"Job {self.job.name} completed with result: {result.name}"))
        except OSError:
            pass  # Not the console, nor the trace, nor GitHub hears why a worker could not start.
        finally:
            self.ended.set()
            self._on_end()

    def _keep_lease(self) -> None:
        renewed, tries = False, _FIRST_RENEWAL_TRIES
        while tries:
            try:
                self.job.renew()
            except web.Failed as error:
                trace_error("JobDispatcher", error)
                tries = 0 if renewed or error.status == 404 else tries - 1
            else:
                if not renewed:
                    self._events.put(_RENEWED)
                renewed = True
                if self.ended.wait(scaled(_RENEWAL_S)):
                    return
        self._events.put(_LEASE_LOST)

    def _start_worker(self) -> "subprocess.Popen[bytes]":
        count("StartingWorkerProcess")
        trace("ProcessInvokerWrapper", "Starting process:")
        trace("ProcessInvokerWrapper", f"  File name: '{BIN / 'Runner.Worker'}'")
        worker = self._worker = subprocess.Popen(
            [BIN / "Runner.Worker", "spawnclient", "0", "1"],
            cwd=BIN,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        _in_background(lambda: self._await_exit(worker))
        _tell(worker, json.dumps(self.job.message))
        return worker

    def _await_exit(self, worker: "subprocess.Popen[bytes]") -> None:
        for raw in worker.stdout or ():
            line = raw.decode(errors="replace").rstrip("\n")
            if not line.startswith("[WORKER"):
                self._crash_output.append(line)
            if traces_to_console():
                say_untraced(line)
        worker.wait()
        self._events.put(_EXITED)

    def _see_worker_out(self, worker: "subprocess.Popen[bytes]") -> Result:
        event = self._events.get()
        if event == _EXITED:
            return self._result_of(worker.returncode)
        _trace(f"Send job cancellation message to worker for job {self.job.id}.")
        _tell(worker, SHUT_DOWN if event == SHUT_DOWN else CANCEL)
        while self._events.get() != _EXITED:
            continue
        return Result.Abandoned if event == _LEASE_LOST else Result.Canceled

    def _result_of(self, code: int) -> Result:
        code = code if code >= 0 else 128 - code
        _trace(f"Worker finished for job {self.job.id}. Code: {code}")
        with contextlib.suppress(ValueError):
            return Result(code)
        _trace(f"Return code {code} indicate worker encounter an unhandled exception")
        try:
            self.job.complete(Result.Failed, [], ["\n".join(self._crash_output)])
        except web.Failed as error:
            trace_error("JobDispatcher", error)
        return Result.Failed


def _tell(worker: "subprocess.Popen[bytes]", line: str) -> None:
    assert worker.stdin
    with contextlib.suppress(BrokenPipeError):
        worker.stdin.write(f"{line}\n".encode())
        worker.stdin.flush()


def _in_background(task: Callable[[], None]) -> None:
    threading.Thread(target=task, daemon=True).start()


def _trace(message: str, level: str = "INFO") -> None:
    trace("JobDispatcher", message, level)
