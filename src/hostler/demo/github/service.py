"""The Actions service over HTTP: scale sets, their runners and their queues of messages."""

import asyncio
import codecs
import contextlib
import json
import secrets
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import jwt
from aiohttp import web

from . import documents
from .actions import Actions
from .auth import Auth, Registrar
from .broker import Broker
from .model import Json, Refusal, Runner, found
from .scale_sets import ScaleSet, ScaleSets, Session, Thrown

_TENANT = "/_services/pipelines/tenant"
_SETS = f"{_TENANT}/_apis/runtime/runnerscalesets"
_SET = _SETS + r"/{set:\d+}"
_AGENTS = f"{_TENANT}/_apis/distributedtask/pools/0/agents"
_QUEUE = r"/_services/queues/{set:\d+}"

# Given the request, its token's scope and its body. None is a 204.
_Endpoint = Callable[[web.Request, str, Any], Any]


@dataclass(frozen=True)
class _Grant:
    scope: str
    for_queue: bool
    expires_at: float


class Service:
    def __init__(self, actions: Actions, auth: Auth, broker: Broker, sets: ScaleSets) -> None:
        self.admin_token_life_s = 1200.0
        self.queue_token_life_s = 3600.0
        self.poll_s = 50.0
        self.faults: dict[str, Refusal] = {}  # by "METHOD last-path-segment", while they last
        self.session_lacks: set[str] = set()  # fields that are null in the reply, as in an outage
        self.calls: list[str] = []  # each as "METHOD path STATUS"
        self.grants: dict[str, _Grant] = {}  # by token; clear it to revoke them all
        self._actions = actions
        self._auth = auth
        self._broker = broker
        self._sets = sets
        self._changed = asyncio.Event()
        sets.on_item.append(self._wake)
        actions.on_rename.append(self._follow)

    def _follow(self, old: str, new: str) -> None:
        for token, grant in self.grants.items():
            if grant.scope == old:
                self.grants[token] = _Grant(new, grant.for_queue, grant.expires_at)

    def routes(self) -> list[web.RouteDef]:
        as_admin: list[tuple[str, str, _Endpoint]] = [
            ("GET", f"{_TENANT}/_apis/runtime/runnergroups/", self._find_group),
            ("GET", _SETS, self._find_set),
            ("POST", _SETS, self._create_set),
            ("GET", _SET, lambda request, scope, _: self._document(self._set(request, scope))),
            ("PATCH", _SET, self._update_set),
            ("DELETE", _SET, self._delete_set),
            ("POST", f"{_SET}/generatejitconfig", self._generate_jit_config),
            ("GET", f"{_SET}/acquirablejobs", self._list_acquirable),
            ("POST", f"{_SET}/sessions", self._open),
            ("PATCH", _SET + "/sessions/{session}", self._refresh),
            ("DELETE", _SET + "/sessions/{session}", self._close),
            ("GET", _AGENTS, self._list_agents),
            ("DELETE", _AGENTS + r"/{id:\d+}", self._delete_agent),
        ]
        return [
            web.post(f"{documents.API}/actions/runner-registration", self._noted(self._log_in)),
            web.get(_QUEUE, self._noted(self._poll)),
            self._route("DELETE", _QUEUE + r"/{id:\d+}", self._acknowledge, for_queue=True),
            self._route("POST", f"{_SET}/acquirejobs", self._acquire, for_queue=True),
            *(self._route(*each, for_queue=False) for each in as_admin),
        ]

    def _route(
        self, method: str, path: str, endpoint: _Endpoint, *, for_queue: bool
    ) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            scope = self._scope(request, for_queue=for_queue)
            if path.startswith(_TENANT) and request.query.get("api-version") != "6.0-preview":
                raise Thrown(400, "VssVersionNotSpecifiedException", "No api-version was supplied.")
            if method != "GET" and request.content_type != "application/json":
                raise Refusal(415, "The request's media type is not supported.")
            body = await request.json() if request.can_read_body else None
            answer = endpoint(request, scope, body)
            return web.Response(status=204) if answer is None else _json(answer)

        return web.route(method, path, self._noted(handle))

    def _noted(
        self, handle: Callable[[web.Request], Awaitable[web.Response]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def noted(request: web.Request) -> web.Response:
            try:
                if fault := self.faults.get(f"{request.method} {request.url.name}"):
                    raise fault.with_traceback(None)
                response = await handle(request)
            except Refusal as refusal:
                name = refusal.type_name if isinstance(refusal, Thrown) else "VssServiceException"
                response = _json({"typeName": name, "message": refusal.message}, refusal.status)
            response.headers["ActivityId"] = str(uuid.uuid4())
            self.calls.append(f"{request.method} {request.path} {response.status}")
            return response

        return noted

    # Tokens

    async def _log_in(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        scope = (await request.json())["url"].removeprefix(f"{request.url.origin()}/").lower()
        if scheme != "RemoteAuth" or self._auth.holder(token) != Registrar(scope):
            raise Refusal(401, "Bad credentials")
        token = self._issue(scope, self.admin_token_life_s, for_queue=False)
        return web.json_response({"url": f"{request.url.origin()}{_TENANT}/", "token": token})

    def _issue(self, scope: str, life_s: float, *, for_queue: bool) -> str:
        expires_at = self._actions.clock() + life_s
        token = jwt.encode({"exp": int(expires_at)}, secrets.token_bytes(32))
        self.grants[token] = _Grant(scope, for_queue, expires_at)
        return token

    def _scope(self, request: web.Request, *, for_queue: bool) -> str:
        grant = self.grants.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if not grant or grant.for_queue != for_queue or grant.expires_at <= self._actions.clock():
            raise Refusal(401, "The token is not valid.")
        return grant.scope

    # Sets

    def _set(self, request: web.Request, scope: str) -> ScaleSet:
        scale_set = found(self._sets.sets.get(int(request.match_info["set"])))
        return found(scale_set if scale_set.scope == scope else None)

    def _document(self, scale_set: ScaleSet) -> Json:
        return {
            "id": scale_set.id,
            "name": scale_set.name,
            "runnerGroupId": scale_set.group.id,
            "runnerGroupName": scale_set.group.name,
            "labels": [{"name": label, "type": "System"} for label in scale_set.labels],
            "statistics": self._sets.statistics(scale_set),
        }

    def _find_group(self, request: web.Request, scope: str, _: None) -> Json:
        name, groups = request.query["groupName"].lower(), self._actions.groups[scope]
        return _values([{"id": g.id, "name": g.name} for g in groups if g.name.lower() == name])

    def _find_set(self, request: web.Request, scope: str, _: None) -> Json:
        named = self._sets.named(scope, request.query["name"], int(request.query["runnerGroupId"]))
        return _values([self._document(named)] if named else [])

    def _create_set(self, _: web.Request, scope: str, body: Json) -> Json:
        labels = [label["name"] for label in body["labels"]]
        made = self._sets.create(scope, body["name"], labels, body["runnerGroupId"])
        made.disable_update = body.get("RunnerSetting", {}).get("disableUpdate", False)
        return self._document(made)

    def _update_set(self, request: web.Request, scope: str, body: Json) -> Json:
        """Any labels in the body are ignored, with no error."""
        scale_set = self._set(request, scope)
        self._sets.move(scale_set, body.get("runnerGroupId", scale_set.group.id))
        return self._document(scale_set)

    def _delete_set(self, request: web.Request, scope: str, _: None) -> None:
        self._sets.delete(self._set(request, scope))

    # Runners

    def _generate_jit_config(self, request: web.Request, scope: str, body: Json) -> Json:
        try:
            runner = self._sets.register(self._set(request, scope), body["name"])
        except Refusal as refusal:
            if refusal.status == 409:
                raise Thrown(409, "AgentExistsException", refusal.message) from None
            raise
        config = self._broker.jit_config(runner, str(request.url.origin()), body["workFolder"])
        return {"runner": _agent(runner), "encodedJITConfig": config}

    def _list_agents(self, request: web.Request, scope: str, _: None) -> Json:
        name, runners = request.query.get("agentName"), self._actions.runners
        return _values([_agent(r) for r in runners if r.scope == scope and name in (None, r.name)])

    def _delete_agent(self, request: web.Request, scope: str, _: None) -> None:
        runner = self._actions.registrations.get(int(request.match_info["id"]))
        if not runner or runner.scope != scope:
            raise Thrown(404, "AgentNotFoundException", "No such runner.")
        if runner.busy:
            raise Thrown(400, "JobStillRunningException", "The runner is still running a job.")
        self._actions.remove_runner(runner)

    # Sessions and their messages

    def _open(self, request: web.Request, scope: str, body: Json) -> Json:
        scale_set = self._set(request, scope)
        return self._session(request, scale_set, self._sets.open(scale_set, body["ownerName"]))

    def _refresh(self, request: web.Request, scope: str, _: None) -> Json:
        scale_set = self._set(request, scope)
        session = self._sets.session(scale_set, request.match_info["session"])
        return self._session(request, scale_set, session)

    def _close(self, request: web.Request, scope: str, _: None) -> None:
        self._sets.close(self._set(request, scope), request.match_info["session"])

    def _session(self, request: web.Request, scale_set: ScaleSet, session: Session) -> Json:
        queue = f"{request.url.origin()}/_services/queues/{scale_set.id}?sessionId={session.id}"
        token = self._issue(scale_set.scope, self.queue_token_life_s, for_queue=True)
        return {
            "sessionId": session.id,
            "ownerName": session.owner,
            "runnerScaleSet": self._document(scale_set),
            "messageQueueUrl": queue,
            "messageQueueAccessToken": token,
            "statistics": self._sets.statistics(scale_set),
        } | dict.fromkeys(self.session_lacks)

    async def _poll(self, request: web.Request) -> web.Response:
        scale_set = self._set(request, self._scope(request, for_queue=True))
        session_id, capacity = request.query["sessionId"], request.headers["X-ScaleSetMaxCapacity"]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.poll_s):
                while not (message := self._sets.poll(scale_set, session_id, int(capacity))):
                    await self._changed.wait()
                return _json(message | {"body": json.dumps(message["body"])})
        return web.Response(status=202)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _acknowledge(self, request: web.Request, scope: str, _: None) -> None:
        session_id, message_id = request.query["sessionId"], int(request.match_info["id"])
        self._sets.acknowledge(self._set(request, scope), session_id, message_id)

    def _acquire(self, request: web.Request, scope: str, body: list[int]) -> Json:
        return _values(self._sets.acquire(self._set(request, scope), body))

    def _list_acquirable(self, request: web.Request, scope: str, _: None) -> Json | None:
        jobs = self._set(request, scope).available.values()
        return _values([self._sets.item("JobAvailable", job) for job in jobs]) if jobs else None


def _json(body: Json, status: int = 200) -> web.Response:
    encoded = codecs.BOM_UTF8 + json.dumps(body).encode()  # as the real one may
    return web.Response(body=encoded, status=status, content_type="application/json")


def _values(items: list[Any]) -> Json:
    return {"count": len(items), "value": items or None}  # GitHub's own client accepts null


def _agent(runner: Runner) -> Json:
    return {
        "id": runner.id,
        "name": runner.name,
        "runnerScaleSetId": runner.scale_set,
        "status": "online" if runner.online else "offline",
    }
