"""bin/Runner.Listener: holds a session, and dispatches jobs (src/Runner.Listener/Runner.cs).

The main thread only waits, so that a signal is obeyed even while the server is away. One thread
polls for messages and another sees a job through. Either ends the run by posting its outcome.
"""

import contextlib
import json
import os
import queue
import signal
import threading

from . import settings
from .client import web
from .client.oauth import Credentials
from .client.run_service import Job
from .client.session import Conflict, Deprecated, Gone, NotOpened, Session
from .dispatch import CANCEL, SHUT_DOWN, Dispatch
from .installation import ROOT, Json, is_on, pause, platform, version
from .runtime import dotnet
from .terminal import complain, count, open_trace, say, stamped, trace, trace_error

STOPPED, FATAL, RETRYABLE, UPDATED, UPDATED_EPHEMERAL, CONFLICT, DEPRECATED = 0, 1, 2, 3, 4, 5, 7


def main(words: list[str]) -> int:
    with dotnet():
        settings.load_environment()
        open_trace("Runner")
        count("RunnerProcessStarted")
        trace("Listener", f"Version: {version()}")
        try:
            _check_folders_above()
            code = _execute(words[0] if words else "run", settings.take_arguments(words))
        except NotOpened as error:
            code = CONFLICT if isinstance(error, Conflict) else FATAL
        except Exception as error:
            complain(f"An error occurred: {error}")
            trace_error("Listener", error)
            return _exit_code(error)
        trace("Listener", f"Runner execution has finished with return code {code}")
        return code


def _check_folders_above() -> None:
    for folder in (ROOT, *ROOT.parents):
        try:
            os.scandir(folder).close()
        except PermissionError:
            raise settings.Fatal(
                f"Permission to read the directory contents is required for '{ROOT}' and each "
                f"directory up the hierarchy. Access to the path '{folder}' is denied."
            ) from None


def _execute(command: str, arguments: settings.Arguments) -> int:
    if "version" in arguments:
        say(version())
        return STOPPED
    if command in ("configure", "remove"):
        return _configure(command, arguments)
    if "jitconfig" in arguments:
        settings.unpack(arguments["jitconfig"])
    return Listener().run()


def _configure(command: str, arguments: settings.Arguments) -> int:
    from . import configuring  # Most starts need none of it.

    try:
        (configuring.configure if command == "configure" else configuring.remove)(arguments)
    except Exception as error:
        trace_error("Runner", error)
        complain(str(error))
        return FATAL
    return STOPPED


def _exit_code(error: Exception) -> int:
    if isinstance(error, Deprecated):
        return DEPRECATED if is_on("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE") else FATAL
    return FATAL if isinstance(error, settings.Fatal) else RETRYABLE


class Listener:
    def __init__(self) -> None:
        self._own = settings.load()
        self._ephemeral = self._own.get("ephemeral") == "True"
        self._work = ROOT / self._own["workfolder"]
        self._credentials = Credentials()
        self._session = Session(self._own, self._credentials)
        self._outcomes: queue.SimpleQueue[int | Exception] = queue.SimpleQueue()
        self._dispatch: Dispatch | None = None
        self._dispatching = threading.Lock()  # The main thread takes it for good when it stops.
        self._signalled = False
        self._spent = False  # The registration is of no more use, so its files are to go.

    def run(self) -> int:
        self._work.mkdir(exist_ok=True)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        threading.Thread(target=self._listen, daemon=True).start()
        outcome = self._await_outcome()
        self._wind_down()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            say("Exiting...")
        self._signalled = True
        self._outcomes.put(STOPPED)

    def _await_outcome(self) -> int | Exception:
        while True:
            # A signal may land on another thread, which does not wake this one.
            with contextlib.suppress(queue.Empty):
                return self._outcomes.get(timeout=0.5)

    def _wind_down(self) -> None:
        spent = self._spent
        self._dispatching.acquire()
        if self._dispatch:
            self._dispatch.stop(SHUT_DOWN if self._signalled else CANCEL)
            self._dispatch.ended.wait()
        if self._session.id:
            # Even after a job that went well, the trace ends with this error.
            trace_error("BrokerServer", web.Failed("The operation was canceled."))
            with contextlib.suppress(web.Failed):
                self._session.close()
        if spent:
            settings.forget()

    def _listen(self) -> None:
        try:
            self._session.open()
            count("SessionCreated")
            say(f"Current runner version: '{version()}'")
            say(stamped("Listening for Jobs"))  # It has yet to hear whether it may have any.
            while not self._dispatching.locked():
                busy = bool(self._dispatch and not self._dispatch.ended.is_set())
                message = self._session.next_message(busy=busy)
                self._heed(message["messageType"], json.loads(message["body"]))
        except Gone:
            if not self._dispatching.locked():
                complain(
                    "The runner no longer exists on the server. Cleaning up local configuration."
                )
                self._retire()
        except Exception as error:
            self._outcomes.put(error)

    def _heed(self, kind: str, body: Json) -> None:
        count(f"MessageReceived_{kind}")
        if kind == "RunnerJobRequest":
            self._take(body)
        elif kind == "JobCancellation":
            if self._dispatch and self._dispatch.job.id == body["jobId"]:
                hours, minutes, seconds = map(float, body["timeout"].split(":"))
                self._dispatch.cancel(3600 * hours + 60 * minutes + seconds)
        elif kind == "RunnerRefresh":
            from .updating import update  # Most starts need none of it.

            if update(body, self._work):
                self._outcomes.put(UPDATED_EPHEMERAL if self._ephemeral else UPDATED)

    def _take(self, offer: Json) -> None:
        request_id = offer["runner_request_id"]
        if not self._session.acknowledge(request_id) and self._ephemeral:
            self._retire()
            return
        url = offer["run_service_url"] + "acquirejob"
        wish = {"jobMessageId": request_id, "runnerOS": platform()[0]}
        try:
            message = web.retrying(
                lambda: self._credentials.call("POST", url, wish), (404, 409, 422)
            )
        except web.Failed as error:
            trace_error("Runner", error)
            pause(1)
            return
        job = Job(message)
        trace("JobDispatcher", f"Job request 0 for plan {job.plan_id} job {job.id} received.")
        with self._dispatching:
            on_end = self._on_only_job_ended if self._ephemeral else lambda: None
            self._dispatch = Dispatch(job, self._dispatch, on_end)

    def _on_only_job_ended(self) -> None:
        trace("JobDispatcher", "Fire signal for one time used runner.")
        self._retire()

    def _retire(self) -> None:
        self._spent = True
        self._outcomes.put(STOPPED)
