"""The listener's session with the broker (src/Runner.Listener/BrokerMessageListener.cs)."""

import itertools
import os
import time
from urllib.parse import urlencode

from ..installation import Json, pause, platform, version
from ..settings import Fatal
from ..terminal import complain, say, say_untraced, stamped, trace_error
from . import web
from .oauth import Credentials

_UNKNOWN_CLIENT = "invalid_client"  # The token service says this of a runner that was deleted.
_REOPEN_S = 30.0
_CONFLICT_TRIES = 8
# The real listener asks for a session for ever. A stray stand-in must end, so this is not scaled.
_TIMEOUT_S = 600.0
# A failing poll is retried in silence for one round. After ten rounds the listener gives up.
_ROUND_S, _TOKEN_ROUND_S, _ROUNDS = 240.0, 55.0, 10


class NotOpened(Exception):
    """There is no session, and the console has been told why."""


class Conflict(NotOpened):
    """Another listener holds this runner's session."""


class Gone(Exception):
    """The broker says that the runner does not exist."""


class Deprecated(Exception):
    """The broker gives this version no jobs."""


class Session:
    def __init__(self, own: Json, credentials: Credentials) -> None:
        self.id = ""
        self._own = own
        self._credentials = credentials

    def open(self) -> None:
        give_up_at, conflicts = time.monotonic() + _TIMEOUT_S, 0
        for failures in itertools.count():
            say_untraced("\n√ Connected to GitHub\n")  # Nothing has been sent yet.
            try:
                self.id = self._request_session()
            except web.Failed as error:
                trace_error("BrokerMessageListener", error)
                conflicts += error.status == 409
                self._check_worth_retrying(error, conflicts, time.monotonic() > give_up_at)
                if not failures:
                    _announce_outage(error)
                pause(_REOPEN_S)
            else:
                if failures:
                    say(stamped("Runner reconnected."))
                return

    def _request_session(self) -> str:
        agent = {"id": self._own["agentid"], "name": self._own["agentname"], "version": version()}
        wish = {"ownerName": f"{os.uname().nodename} (PID: {os.getpid()})", "agent": agent}
        final = (400, 401, 403, 409)
        return str(web.retrying(lambda: self._call("POST", "session", wish), final)["sessionId"])

    def _check_worth_retrying(self, error: web.Failed, conflicts: int, too_late: bool) -> None:
        if error.kind == _UNKNOWN_CLIENT:
            complain(
                "Failed to create a session. The runner registration has been deleted from the "
                "server, please re-configure."
            )
            raise NotOpened
        if error.status == 409:
            complain("A session for this runner already exists.")
        if conflicts == _CONFLICT_TRIES:
            complain("Stop retry on SessionConflictException after retried for 240 seconds.")
            complain(f"Failed to create session. {error}")
            raise Conflict
        if error.status in (401, 403) or too_late:
            complain(f"Failed to create session. {error}")
            raise NotOpened

    def close(self) -> None:
        self._call("DELETE", "session")

    def next_message(self, *, busy: bool) -> Json:
        failing_s, announced = 0.0, False
        while True:
            try:
                if message := self._call("GET", f"message?{self._query(busy)}"):
                    return message
                failing_s = 0.0
            except web.Failed as error:
                if self._recover(error):
                    continue
                trace_error("BrokerServer", error)
                round_s = _TOKEN_ROUND_S if error.kind == _UNKNOWN_CLIENT else _ROUND_S
                if failing_s >= _ROUNDS * round_s:
                    raise
                if failing_s >= round_s and not announced:
                    _announce_outage(error)
                    announced = True
                pause(web.RETRY_S)
                failing_s += web.RETRY_S

    def _recover(self, error: web.Failed) -> bool:
        """Raise if a poll's failure is final, and say whether a new session has mended it."""
        if error.kind == "RunnerNotFound":
            raise Gone
        if error.status == 403:
            raise Deprecated(error)
        if error.status == 401:
            raise Fatal("Get next message failed with non-retryable error.")
        if error.kind == "RunnerSessionInvalid":
            self.open()
            return True
        return False

    def acknowledge(self, request_id: str) -> bool:
        """Return False if the offer has been withdrawn. Other failures do not matter."""
        try:
            self._call("POST", f"acknowledge?{self._query(False)}", {"runnerRequestId": request_id})
        except web.Failed as error:
            trace_error("Runner", error)
            return error.kind != "AcknowledgeJobNotFound"
        return True

    def _query(self, busy: bool) -> str:
        system, architecture = platform()
        query = {
            "sessionId": self.id,
            "status": "Busy" if busy else "Online",
            "runnerVersion": version(),
            "os": system,
            "architecture": architecture,
            "disableUpdate": self._own.get("disableupdate", "false").lower(),
        }
        return urlencode(query)

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        return self._credentials.call(method, self._own["serverurlv2"] + path, body)


def _announce_outage(error: web.Failed) -> None:
    complain(stamped(f"Runner connect error: {error}. Retrying until reconnected."))
