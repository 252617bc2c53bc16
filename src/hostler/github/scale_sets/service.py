"""The Actions service, where scale sets live: it has an address and a token for each scope.

Its calls spend none of the REST API's quota, so they pass no `Budget`.
"""

import asyncio
import base64
import codecs
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from hostler.core.model.errors import HostlerError, Unavailable
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.github.client.caches import Expiring
from hostler.github.client.messages import RETRY_AFTER_S, Reply, Request
from hostler.github.client.payloads import UNREADABLE
from hostler.github.client.transport import Transport

T = TypeVar("T")

VERSION = "6.0-preview"
SETS = "_apis/runtime/runnerscalesets"
AGENTS = "_apis/distributedtask/pools/0/agents"
MAX_IN_FLIGHT = 50  # Each set's long poll is not counted.
TOKEN_MARGIN_S = 60
UNDATED_TOKEN_LIFE_S = 300


class Values(Struct, Generic[T], frozen=True):
    count: int = 0
    value: tuple[T, ...] = ()


class Statistics(Struct, frozen=True, rename="camel"):
    total_available_jobs: int = 0
    total_acquired_jobs: int = 0
    total_assigned_jobs: int = 0  # This includes the running ones.


class _Grant(Struct, frozen=True):
    url: str
    token: str


class _Claims(Struct, frozen=True):
    exp: float


class _Access(Struct, frozen=True):
    url: URL
    token: Secret


class Service:
    def __init__(
        self,
        transport: Transport,
        url_of: Callable[[Scope], str],
        registration_token: Callable[[Scope], Awaitable[Secret]],
    ) -> None:
        self._transport = transport
        self._url_of = url_of
        self._registration_token = registration_token
        self._access: Expiring[Scope, _Access] = Expiring(transport.github_time)
        self._slots = asyncio.Semaphore(MAX_IN_FLIGHT)

    async def call(
        self,
        scope: Scope,
        method: str,
        path: str,
        body: Mapping[str, Any] | Sequence[int] | None = None,
        *,
        query: Mapping[str, str | int] | None = None,
        token: Secret | None = None,
    ) -> Reply:
        """Return the reply whatever its status. Without `token`, it is the scope's admin token."""
        for _ in range(2):
            access = await self._access.get(scope, lambda: self._log_in(scope))
            parameters = {"api-version": VERSION, **access.url.query, **(query or {})}
            url = (access.url / path).with_query(parameters)
            async with self._slots:
                reply = await self.send(Request(method, path, url, body), token or access.token)
            if reply.status != 401 or token:
                break
            self._access.expire(scope, access)
        return reply

    async def send(self, request: Request, token: Secret) -> Reply:
        """Call an address that GitHub gave together with this token."""
        headers = {
            "accept": f"application/json; api-version={VERSION}",
            "content-type": "application/json",  # GitHub's own client says so even with no body.
            **request.headers,
        }
        transport = self._transport.at(request.url)
        reply = await transport.send(replace(request, headers=headers), token)
        return replace(reply, body=reply.body.removeprefix(codecs.BOM_UTF8))

    async def _log_in(self, scope: Scope) -> tuple[_Access, float]:
        body = {"url": self._url_of(scope), "runner_event": "register"}
        request = self._transport.request("POST", "/actions/runner-registration", {}, body)
        reply = await self._transport.send(
            replace(request, scheme="RemoteAuth"), await self._registration_token(scope)
        )
        if reply.status in (401, 403):
            raise Unavailable(
                f"{reply.describe()}. A new registration token can take a moment to work.",
                retry_after_s=RETRY_AFTER_S,
            )
        grant = expect(reply, _Grant, "Scale sets need GitHub Enterprise Server 3.9 or later.")
        return _Access(address(reply, grant.url), Secret(grant.token)), self._expiry(grant.token)

    def _expiry(self, token: str) -> float:
        with suppress(IndexError, ValueError, *UNREADABLE):
            claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
            return msgspec.json.decode(claims, type=_Claims).exp - TOKEN_MARGIN_S
        return self._transport.github_time() + UNDATED_TOKEN_LIFE_S


def address(reply: Reply, text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).host:
            return url
    raise Unavailable(f"{reply.describe()}, with an address that is not one.")


def names(reply: Reply, exception: str) -> bool:
    """Errors are told apart by their type's name, in JSON or text: their statuses are not known."""
    return not reply.ok and exception.encode() in reply.body


def failure(reply: Reply, mend: str) -> HostlerError:
    if reply.status == 429:
        wait_s = reply.retry_after_s or RETRY_AFTER_S
        return Unavailable(f"{reply.describe()}. That is a rate limit.", retry_after_s=wait_s)
    return reply.failure(mend)


def expect(reply: Reply, shape: type[T], mend: str) -> T:
    """Read a reply as GitHub's own client does, to which a null field is a missing one."""
    if not reply.ok:
        raise failure(reply, mend)
    try:
        return msgspec.convert(json_without_nulls(reply.body.decode()), shape)
    except (ValueError, *UNREADABLE) as error:
        raise reply.unreadable(error) from None


def json_without_nulls(text: str) -> Any:
    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value is not None}

    return json.loads(text, object_pairs_hook=fields)
