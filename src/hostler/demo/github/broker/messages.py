"""A listener's session, and the long poll through which it hears of jobs and updates.

A runner is online from the start of its session until it ends that, hangs up or stops polling.
Follows src/Sdk/WebApi/WebApi/BrokerHttpClient.cs and src/Runner.Listener/Runner.cs.
"""

import asyncio
import contextlib
import itertools
import json
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from ..actions import Actions
from ..model import Job, Json, Runner
from . import addresses
from .calls import Declined, Endpoints
from .job_message import job_guid
from .oauth import OAuth
from .switches import Switches
from .updates import Updates, is_older

SILENCE_S = 15.0  # A runner that has not polled again after this long is offline.
REPOLL_S = 1.0  # A listener drops its poll when a job starts, only to poll again at once.


@dataclass
class _Session:
    runner: Runner
    version: str
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    offered: Job | None = None  # The last job that it was offered.
    cancelled: Job | None = None  # The last job that it was told to cancel.
    updating: bool = False
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    polls: int = 0  # How many are being held.
    silence: asyncio.TimerHandle | None = None


class Messages:
    def __init__(
        self, actions: Actions, oauth: OAuth, updates: Updates, switches: Switches
    ) -> None:
        self._actions = actions
        self._oauth = oauth
        self._updates = updates
        self._switches = switches
        self._sessions: dict[int, _Session] = {}  # By the runner's id.
        self._message_ids = itertools.count(1)
        actions.on_runner.append(self._wake)

    def endpoints(self) -> Endpoints:
        yield "session", "POST", addresses.BROKER + "session", self._open
        yield "end-session", "DELETE", addresses.BROKER + "session", self._close
        yield "message", "GET", addresses.BROKER + "message", self._poll
        yield "acknowledge", "POST", addresses.BROKER + "acknowledge", self._acknowledge

    # Sessions

    async def _open(self, request: web.Request) -> web.Response:
        runner, body = self._oauth.runner(request), await request.json()
        self._check_registered(runner)
        if runner.id in self._sessions and runner.online:
            raise _error(409, "RunnerSessionConflict", "A session for this runner already exists.")
        self._end(runner)
        session = self._sessions[runner.id] = _Session(runner, body["agent"]["version"])
        self._greet(session)
        return web.json_response(body | {"sessionId": session.id})

    async def _close(self, request: web.Request) -> web.Response:
        self._end(self._oauth.runner(request))
        return web.Response()

    def _end(self, runner: Runner) -> None:
        if session := self._sessions.pop(runner.id, None):
            if session.silence:
                session.silence.cancel()
            self._actions.disconnect(runner)
            session.woken.set()

    def _check_registered(self, runner: Runner) -> None:
        if runner.id not in self._actions.registrations:
            raise _error(404, "RunnerNotFound", "The runner was not found.")

    def _is_current(self, session: _Session) -> bool:
        return self._sessions.get(session.runner.id) is session

    # Online and offline
    def _greet(self, session: _Session) -> None:
        self._expect_poll(session, SILENCE_S)
        # One that may yet be told to update gets no job until its poll shows whether it will be.
        if not (self._is_outdated(session) or self._is_deprecated(session)):
            self._actions.connect(session.runner)

    def _expect_poll(self, session: _Session, within_s: float) -> None:
        def lapse() -> None:
            if self._is_current(session) and not session.polls:
                self._actions.disconnect(session.runner)

        if session.silence:
            session.silence.cancel()
        session.silence = asyncio.get_running_loop().call_later(within_s, lapse)

    def _is_outdated(self, session: _Session) -> bool:
        return is_older(session.version, self._switches.latest_version)

    def _is_deprecated(self, session: _Session) -> bool:
        return is_older(session.version, self._switches.minimum_version)

    # Messages
    async def _poll(self, request: web.Request) -> web.Response:
        runner = self._oauth.runner(request)
        session = self._sessions.get(runner.id)
        if not session or session.id != request.query["sessionId"]:
            self._check_registered(runner)
            raise _error(400, "RunnerSessionInvalid", "The session has expired.")
        session.polls += 1
        next_within_s = SILENCE_S
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._switches.poll_s):
                    if message := await self._await_message(session, request):
                        return web.json_response(message)
            return web.Response(status=202)
        except asyncio.CancelledError:  # The listener has hung up.
            next_within_s = REPOLL_S if runner.busy else 0
            raise
        finally:
            session.polls -= 1
            self._expect_poll(session, next_within_s)

    async def _await_message(self, session: _Session, request: web.Request) -> Json | None:
        while self._is_current(session):
            session.woken.clear()
            if session.runner.id not in self._actions.registrations:
                await self._delay_removal_notice(session)
                self._check_registered(session.runner)
            if message := self._next_message(session, request):
                return message
            await session.woken.wait()
        return None

    async def _delay_removal_notice(self, session: _Session) -> None:
        job = session.offered
        if job and job.runner is session.runner and job.completed_at is not None:
            since_s = self._actions.clock() - job.completed_at
            await asyncio.sleep(
                min(self._switches.removal_notice_s - since_s, self._switches.poll_s)
            )

    def _next_message(self, session: _Session, request: web.Request) -> Json | None:
        site, runner = str(request.url.origin()), session.runner
        may_update = request.query.get("disableUpdate") != "true"
        if not runner.busy and may_update and self._is_outdated(session):
            if session.updating:
                return None
            session.updating = True
            self._actions.disconnect(runner)
            return self._message("RunnerRefresh", self._updates.announcement(site))
        if not runner.busy and self._is_deprecated(session):
            message = (
                f"Runner version v{session.version} is deprecated and cannot receive messages."
            )
            raise _error(403, "RunnerVersionTooOld", message)
        self._actions.connect(runner)
        job = runner.job
        if job and job.status == "queued":
            session.offered = job
            offer = {
                "runner_request_id": job_guid(job),
                "run_service_url": site + addresses.RUN_SERVICE,
                "should_acknowledge": True,
            }
            return self._message("RunnerJobRequest", offer)
        untold = job is not session.cancelled and self._switches.delivers_cancellations
        if job and job.cancelling and untold:
            session.cancelled = job
            return self._message("JobCancellation", {"jobId": job_guid(job), "timeout": "00:05:00"})
        return None

    def _message(self, kind: str, body: Json) -> Json:
        return {"messageId": next(self._message_ids), "messageType": kind, "body": json.dumps(body)}

    def _wake(self, runner: Runner) -> None:
        if session := self._sessions.get(runner.id):
            session.woken.set()

    async def _acknowledge(self, request: web.Request) -> web.Response:
        runner, body = self._oauth.runner(request), await request.json()
        self._check_registered(runner)
        if not runner.job or job_guid(runner.job) != body["runnerRequestId"]:
            raise _error(404, "AcknowledgeJobNotFound", "The job is no longer this runner's.")
        return web.Response()


def _error(status: int, kind: str, message: str) -> Declined:
    body = {"errorKind": kind, "statusCode": status, "errorMessage": message}
    return Declined(status, {"source": "actions-broker-listener", **body})
