"""What every REST call passes through: the log, faults, authentication, limits and ETags."""

import asyncio
import hashlib
import json
import math
import re
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiohttp import web
from yarl import URL

from .addressing import Addressing
from .auth import Auth, Caller
from .documents import API
from .limits import Meter
from .model import Json, Refusal

T = TypeVar("T")

API_VERSIONS = ("2022-11-28", "2026-03-10")


@dataclass
class Call:
    """One REST request, and what it was answered."""

    method: str
    path: str  # below /api/v3, and with names even if it was asked by id
    query: dict[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: Any  # decoded from JSON; text if it was not JSON; None if it was empty
    status: int = 0  # until it is answered
    reply: Any = field(default=None, repr=False)
    faulted: bool = False  # the answer was a fault's


@dataclass
class Fault:
    method: str  # or "*"
    path: str  # a regular expression, searched for in the path
    times: float  # how many more calls it spoils; set it to 0 to end the fault
    refusal: Refusal | None  # None lets the call take effect, and loses the reply


@dataclass
class Reply:
    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def refusing(cls, refusal: Refusal) -> "Reply":
        body = {
            "message": refusal.message,
            "documentation_url": "https://docs.github.com/rest",
            "status": str(refusal.status),
        }
        return cls(body, refusal.status, dict(refusal.headers))


@dataclass
class Request:
    caller: Caller
    url: URL
    parts: Mapping[str, str]  # the path's variables
    body: Any

    @property
    def page_size(self) -> int:
        return min(self._number("per_page", 30), 100)

    def page(self, items: Sequence[T], render: Callable[[T], Json], key: str = "") -> Reply:
        """The page that was asked for: a bare list, or under `key` beside the total."""
        size, number = self.page_size, self._number("page", 1)
        last = math.ceil(len(items) / size)
        pages = {"prev": number - 1} if number > 1 else {}
        pages |= {"next": number + 1, "last": last} if number < last else {}
        pages |= {"first": 1} if number > 1 else {}
        links = [f'<{self.url.update_query(page=n)}>; rel="{rel}"' for rel, n in pages.items()]
        shown = [render(item) for item in items[(number - 1) * size : number * size]]
        body = {"total_count": len(items), key: shown} if key else shown
        return Reply(body, headers={"Link": ", ".join(links)} if links else {})

    def _number(self, name: str, default: int) -> int:
        text = self.url.query.get(name, "")
        return int(text) if text.isdecimal() and int(text) else default


Endpoint = Callable[[Request], Reply]


class Gateway:
    def __init__(self, auth: Auth, meter: Meter, addressing: Addressing) -> None:
        self.calls: list[Call] = []
        self.faults: list[Fault] = []
        self.latency_s = 0.0
        self.etag_salt = ""  # Set it for a server whose ETags no client can work out.
        self._auth = auth
        self._meter = meter
        self._addressing = addressing

    def handler(
        self, endpoint: Endpoint, route: str
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        name = re.sub(r":[^}]*}", "}", route)  # Limits count a route as one, by name or by id.

        async def handle(request: web.Request) -> web.Response:
            body = _decode(await request.read())
            path = self._addressing.by_name(request.path.removeprefix(API))
            call = Call(request.method, path, dict(request.query), request.headers, body)
            self.calls.append(call)
            # A call that has arrived takes effect, even if its caller hangs up.
            return await asyncio.shield(self._answer(request, call, endpoint, name))

        return handle

    async def _answer(
        self, request: web.Request, call: Call, endpoint: Endpoint, name: str
    ) -> web.Response:
        fault = self._take_fault(call)
        try:
            if fault and fault.refusal:
                call.faulted = True
                raise fault.refusal
            _check_headers(call.headers)
            reply = await self._metered(request, call, endpoint, name)
        except Refusal as refusal:
            reply = Reply.refusing(refusal)
        call.status, call.reply = reply.status, reply.body
        if fault and not fault.refusal and request.transport:
            request.transport.abort()
        reply.headers["X-GitHub-Request-Id"] = str(uuid.uuid4())
        if reply.body is None:
            return web.Response(status=reply.status, headers=reply.headers)
        return web.json_response(reply.body, status=reply.status, headers=reply.headers)

    async def _metered(
        self, request: web.Request, call: Call, endpoint: Endpoint, name: str
    ) -> Reply:
        caller = self._auth.identify(call.headers.get("Authorization", ""))
        try:
            with self._meter.admit(caller, call.method, name):
                await asyncio.sleep(self.latency_s)
                parts = self._addressing.parts(request)
                reply = endpoint(Request(caller, request.url, parts, call.body))
        except Refusal as refusal:
            reply = Reply.refusing(refusal)
        if (call.method, reply.status) == ("GET", 200):
            etag = etag_of(call.headers, json.dumps(reply.body), self.etag_salt)
            if matches(call.headers.get("If-None-Match", ""), etag):
                reply = Reply(status=304)
                self._meter.refund(caller, name)
            reply.headers["ETag"] = etag
        reply.headers |= self._meter.headers(caller, name)
        return reply

    def _take_fault(self, call: Call) -> Fault | None:
        for fault in self.faults:
            if (
                fault.times
                and fault.method in ("*", call.method)
                and re.search(fault.path, call.path)
            ):
                fault.times -= 1
                return fault
        return None


def etag_of(headers: Mapping[str, str], body: str, salt: str = "") -> str:
    """GitHub is observed to hash these headers with the body, so an ETag is good for one token."""
    varying = [headers[name] for name in ("Accept", "Authorization", "Cookie") if name in headers]
    digest = hashlib.sha256((salt + ":".join([*varying, body])).encode())
    return f'W/"{digest.hexdigest()}"'


def matches(if_none_match: str, etag: str) -> bool:
    return if_none_match.removeprefix("W/") == etag.removeprefix("W/")


def _decode(body: bytes) -> Any:
    try:
        return json.loads(body) if body else None
    except ValueError:
        return body.decode(errors="replace")


def _check_headers(headers: Mapping[str, str]) -> None:
    if not headers.get("User-Agent"):
        raise Refusal(403, "Please make sure your request has a User-Agent header")
    if headers.get("X-GitHub-Api-Version", API_VERSIONS[0]) not in API_VERSIONS:
        raise Refusal(400, "The version in the X-GitHub-Api-Version header is not supported")
