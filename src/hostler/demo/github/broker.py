"""The server's end of the runner stand-in's protocol, which is private and nothing like GitHub's.

Every call is a POST of JSON to /_runner/v1/VERB, and all but `register` are safe to repeat.
`poll` is held until the runner's *news* differs from what it last saw, so no message can be lost.
A runner is online from the start of its session until it hangs up or stops polling.
"""

import asyncio
import base64
import contextlib
import json
import secrets
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from . import documents
from .actions import Actions
from .auth import Auth, Registrar
from .model import Job, Json, Refusal, Runner, found

POLL_S = 20.0
SILENCE_S = 15.0  # between polls, before a runner counts as offline

# Noise in the shape of a 2,048-bit key, which gives a JIT config its real size.
_KEY_BYTES = {"d": 256, "modulus": 256, "exponent": 3} | dict.fromkeys(
    ("dp", "dq", "inverseQ", "p", "q"), 128
)


@dataclass
class _Client:
    runner: Runner
    disable_update: bool
    session: str = ""
    working_session: str = ""  # the last one to pick up a job
    version: str = ""
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    silence: asyncio.TimerHandle | None = None


class Broker:
    def __init__(self, actions: Actions, auth: Auth) -> None:
        self.minimum_version = "2.329.0"  # an older runner listens, and is then refused
        self.latest_version = "0"  # an older runner is told to update, unless it has opted out
        self.conflict_timeout_s = 240.0  # how long a second listener keeps asking for a session
        self._actions = actions
        self._auth = auth
        self._client_ids: dict[int, str] = {}
        self._clients: dict[str, _Client] = {}
        actions.on_runner.append(self._wake)

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/_runner/v1/{verb}", self._handle)]

    def enrol(
        self, runner: Runner, site: str, work_folder: str, *, disable_update: bool
    ) -> dict[str, str]:
        """Give a runner its credentials. Return the files that it keeps them in."""
        client_id = self._client_ids[runner.id] = str(uuid.uuid4())
        self._clients[client_id] = _Client(runner, disable_update)
        tenant = secrets.token_hex(56)  # real addresses are as long, so a config passes 4,096 bytes
        settings = {
            "AgentId": str(runner.id),
            "AgentName": runner.name,
            "PoolId": str(runner.group.id),
            "ServerUrl": f"{site}/{tenant}/",
            "WorkFolder": work_folder,
            "Ephemeral": str(runner.ephemeral),
            "DisableUpdate": str(disable_update),
            "UseV2Flow": "True",
            "ServerUrlV2": site,
        }
        oauth = {
            "clientId": client_id,
            "authorizationUrl": f"{site}/{tenant}/_apis/oauth2/token/{client_id}",
        }
        key = {k: base64.b64encode(secrets.token_bytes(n)).decode() for k, n in _KEY_BYTES.items()}
        return {
            ".runner": json.dumps(settings),
            ".credentials": json.dumps({"scheme": "OAuth", "data": oauth}),
            ".credentials_rsaparams": json.dumps(key),
        }

    def jit_config(self, runner: Runner, site: str, work_folder: str) -> str:
        """Enrol a runner, and return its files as GitHub encodes them."""
        files = self.enrol(runner, site, work_folder, disable_update=False)
        return _base64(json.dumps({name: _base64(text) for name, text in files.items()}))

    async def _handle(self, request: web.Request) -> web.Response:
        verb, body = request.match_info["verb"], await request.json()
        try:
            if verb == "register":
                return web.json_response(self._register(str(request.url.origin()), body))
            client = self._client(body)
            if verb == "poll":
                return web.json_response(await self._poll(client, body))
            verbs = {
                "open": self._open,
                "close": self._close,
                "pick-up": self._pick_up,
                "report": self._report,
                "remove": self._remove,
            }
            return web.json_response(found(verbs.get(verb))(client, body) or {})
        except Refusal as refusal:
            reply = {"message": refusal.message, "patience_s": self.conflict_timeout_s}
            return web.json_response(reply, status=refusal.status)

    def _client(self, body: Json) -> _Client:
        client = found(self._clients.get(body["client_id"]))
        found(self._actions.registrations.get(client.runner.id))
        return client

    # config.sh

    def _register(self, site: str, body: Json) -> Json:
        scope = body["scope"].lower()
        self._check_token(body["token"], scope)
        groups = {group.name.lower(): group.id for group in self._actions.groups[scope]}
        if body["group"].lower() not in groups:
            message = f'Could not find any self-hosted runner group named "{body["group"]}".'
            raise Refusal(404, message)
        runner = self._actions.register(
            scope,
            body["name"],
            body["labels"],
            group_id=groups[body["group"].lower()],
            ephemeral=body["ephemeral"],
            replace=body["replace"],
        )
        return self.enrol(runner, site, body["work"], disable_update=body["disable_update"])

    def _remove(self, client: _Client, body: Json) -> None:
        self._check_token(body["token"], client.runner.scope)
        self._actions.remove_runner(client.runner)

    def _check_token(self, token: str, scope: str) -> None:
        if self._auth.holder(token) != Registrar(scope):
            raise Refusal(401, "Response status code does not indicate success: 401.")

    # The listener

    def _open(self, client: _Client, body: Json) -> None:
        if client.runner.online and client.session != body["session"]:
            raise Refusal(409, "A session for this runner already exists.")
        client.session, client.version = body["session"], body["version"]
        self._hear(client, SILENCE_S)

    def _close(self, client: _Client, body: Json) -> None:
        if client.session == body["session"]:
            client.session = ""
            self._actions.disconnect(client.runner)

    def _hear(self, client: _Client, next_within_s: float) -> None:
        if client.silence:
            client.silence.cancel()
        loop = asyncio.get_running_loop()
        client.silence = loop.call_later(next_within_s, self._actions.disconnect, client.runner)
        if not self._update(client) and not _older(client.version, self.minimum_version):
            self._actions.connect(client.runner)

    async def _poll(self, client: _Client, body: Json) -> Json:
        if client.session != body["session"]:
            raise Refusal(410, "The session has expired.")
        self._hear(client, POLL_S + SILENCE_S)
        if self._news(client) == body["seen"]:
            client.woken.clear()
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(client.woken.wait(), POLL_S)
            except asyncio.CancelledError:  # the listener has hung up
                if client.session == body["session"]:
                    self._actions.disconnect(client.runner)
                raise
        if self._client(body).session == body["session"]:
            self._hear(client, SILENCE_S)
        return self._news(client)

    def _wake(self, runner: Runner) -> None:
        if runner.id in self._client_ids:
            self._clients[self._client_ids[runner.id]].woken.set()

    def _news(self, client: _Client) -> Json:
        if job := client.runner.job:
            return {"job": job.id, "assigned_at": job.assigned_at, "cancel": job.cancelling}
        if self._update(client):
            return {"update": self.latest_version}
        if _older(client.version, self.minimum_version):
            message = f"Runner version v{client.version} is deprecated and cannot receive messages."
            raise Refusal(403, message)
        return {}

    def _update(self, client: _Client) -> bool:
        return not client.disable_update and _older(client.version, self.latest_version)

    def _pick_up(self, client: _Client, body: Json) -> Json | None:
        job = client.runner.job
        if not job or job.id != body["job"]:
            return None
        if job.runner and client.working_session != body["session"]:
            return None  # its listener died in this job, and the next must not run it again
        client.working_session = body["session"]
        self._actions.pick_up(client.runner)
        return {"id": job.id, "name": job.name, "steps": job.steps, "env": _variables(job)}

    def _report(self, client: _Client, body: Json) -> None:
        job = client.runner.job
        if job and job.id == body["job"]:
            job.log = job.log[: body["offset"]] + body["log"]
            if body["conclusion"]:
                self._actions.finish_job(job, body["conclusion"])


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _older(version: str, than: str) -> bool:
    return [int(part) for part in version.split(".")] < [int(part) for part in than.split(".")]


def _variables(job: Job) -> dict[str, str]:
    return {
        "GITHUB_JOB": job.name,
        "GITHUB_RUN_ID": str(job.run_id),
        "GITHUB_RUN_ATTEMPT": "1",
        "GITHUB_WORKFLOW": documents.WORKFLOW,
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_REPOSITORY": job.repository.name,
        "GITHUB_REPOSITORY_ID": str(job.repository.id),
        "GITHUB_REPOSITORY_OWNER": job.repository.owner.login,
        "GITHUB_REF": f"refs/heads/{documents.BRANCH}",
        "GITHUB_SHA": documents.head_sha(job.run_id),
    }
