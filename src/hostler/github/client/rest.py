"""Authenticated calls to the REST API, with ETags and paging."""

from collections import defaultdict
from collections.abc import AsyncIterator, Hashable, Mapping, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar, cast

from msgspec import defstruct
from msgspec.structs import replace
from yarl import URL

from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.core.model.names import Names
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import GitHubSettings, Network
from hostler.core.ports import Clock
from hostler.github.client.auth import Credentials, credentials_for
from hostler.github.client.budget import MAX_WAIT_S, Budget, Priority, Ticket
from hostler.github.client.caches import ETags, Subject, Tagged
from hostler.github.client.etags import etag_of, reusable_body
from hostler.github.client.messages import Reply, Request
from hostler.github.client.payloads import Identified
from hostler.github.client.polling_quota import Share
from hostler.github.client.routes import Permission, by_id, locate
from hostler.github.client.transport import Transport, open_transport

T = TypeVar("T")

PER_PAGE = 100
MAX_PAGES = 200
# A 403 that has these words is not for a lack of permission.
_OWN_CAUSES = (
    "ip allow list",
    "saml enforcement",
    "forbids access",  # an owner's policy on kinds of token, or on their lifetime
    "login attempts",
    "access blocked",
    "must be verified",
    "billing issue",
    "suspended",
    "archived",
    "disabled",
)


class NotFound(Refused):
    """It does not exist, or we may not see it: GitHub does not say which."""


@dataclass(frozen=True)
class Operation:
    """The requests made for one call of a port. They share one deadline for their waits.

    Polling is paced, so each of its requests has a deadline of its own.
    """

    scope: Scope
    permission: Permission
    ticket: Ticket


@dataclass(frozen=True)
class Seen(Generic[T]):
    value: T
    at: float  # When the request was sent, even if the answer was a 304.
    next_page: URL | None


@dataclass(frozen=True)
class Page(Generic[T]):
    items: tuple[T, ...]
    total: int  # The size of the whole listing, or 0 where GitHub does not say.
    seen_at: float


class Rest:
    """A route is a URI template. One without a leading slash starts at the operation's scope.

    A scope is addressed by its id once that is known. So no call misses it after a rename, or
    reaches whatever has taken its name.
    """

    def __init__(
        self,
        transport: Transport,
        credentials: Credentials,
        budget: Budget,
        clock: Clock,
        names: Names | None = None,
    ) -> None:
        self.names = names or Names()
        self.transport = transport
        self.credentials = credentials
        self.budget = budget
        self._clock = clock
        self._etags = ETags()
        # By route and shape: the empty listing, which is our guess for an address never yet read.
        self._guesses: dict[tuple[str, Hashable], Tagged] = {}
        self._shares: defaultdict[str, Share] = defaultdict(Share)  # by account
        self._takes_ids: dict[str, bool] = {}  # By kind of scope, once the server has shown it.

    def share(self, scope: Scope) -> Share:
        return self._shares[self.credentials.account(self.names.locate(scope))]

    def operation(self, scope: Scope, priority: Priority, permission: Permission) -> Operation:
        scope = self.names.locate(scope)
        account = self.credentials.account(scope)
        return Operation(scope, permission, Ticket(account, priority, self._clock() + MAX_WAIT_S))

    async def call(
        self,
        operation: Operation,
        method: str,
        route: str,
        body: Mapping[str, Any] | None = None,
        **variables: str,
    ) -> Reply:
        """Return the reply whatever its status. `failure` explains one that is of no use."""
        return await self._send(operation, self._request(operation, method, route, variables, body))

    async def get(
        self, operation: Operation, route: str, shape: type[T], **variables: str
    ) -> Seen[T]:
        request = self._request(operation, "GET", route, variables)
        return await self._get(operation, request, shape, _subject(operation, route, variables))

    def keep_only(self, repository: Scope, open_ids: Set[int]) -> None:
        """Forget the replies about a repository's other runs and jobs."""
        self._etags.keep_only(repository.path, open_ids)

    async def pages(
        self,
        operation: Operation,
        route: str,
        key: str | None,
        item: type[T],
        query: Mapping[str, str] | None = None,
        **variables: str,
    ) -> AsyncIterator[Page[T]]:
        """Read a listing whose items lie under `key`, or with None one that is a bare array."""
        request = self._request(operation, "GET", route, variables)
        url = request.url.with_query({**(query or {}), "per_page": PER_PAGE})
        shape = _page_shape(key, cast(Hashable, item))
        subject = _subject(operation, route, variables)
        for _ in range(MAX_PAGES):
            seen = await self._get(operation, replace(request, url=url), shape, subject)
            items, total = (seen.value.items, seen.value.total_count) if key else (seen.value, 0)
            yield Page(items, total, seen.at)
            if seen.next_page is None:
                return
            url = seen.next_page
        raise Unavailable(
            f"GitHub's answer to {request} runs past {MAX_PAGES} pages. Use narrower scopes.",
            retry_after_s=MAX_WAIT_S,
        )

    def failure(self, operation: Operation, reply: Reply) -> HostlerError:
        own_cause = reply.status == 403 and any(w in reply.complaint.lower() for w in _OWN_CAUSES)
        if own_cause or reply.status in (409, 422):  # no mend of ours fits what GitHub says
            return reply.failure("")
        if reply.status == 403 and "x-github-request-id" not in reply.headers:
            return reply.failure("That answer is not GitHub's own, so check any proxy on the way.")
        if reply.status not in (401, 403, 404, 410):
            return reply.failure(f"Check `github.url`, and the settings of {operation.scope}.")
        error = reply.failure(
            self.credentials.mend(operation.scope, operation.permission, reply.status)
        )
        return NotFound(str(error)) if reply.status == 404 else error

    def _request(
        self,
        operation: Operation,
        method: str,
        route: str,
        variables: Mapping[str, str],
        body: Mapping[str, Any] | None = None,
    ) -> Request:
        base, of_scope = locate(operation.scope)
        if not route.startswith("/"):
            route = f"{base}/{route}".removesuffix("/")
        return self.transport.request(method, route, {**of_scope, **variables}, body)

    async def _get(
        self, operation: Operation, request: Request, shape: type[T], subject: Subject | None
    ) -> Seen[T]:
        key = (operation.ticket.account, str(request.url))
        kind = (request.route, cast(Hashable, shape))
        known = self._etags.get(key) or self._guesses.get(kind)
        reply = await self._send(operation, request, known)
        if known and reply.status == 304:
            return Seen(known.value, reply.sent_at, reply.next_page or known.next_page)
        if not reply.ok:
            raise self.failure(operation, reply)
        value = reply.parse(shape)
        # A bare array has no count, so a full last page keeps its ETag when another page appears.
        may_grow = isinstance(value, tuple) and len(value) == PER_PAGE and not reply.next_page
        if (etag := reply.headers.get("etag")) and not may_grow:
            tagged = Tagged(etag, value, reply.next_page, reusable_body(reply))
            self._etags.put(key, tagged, subject)
            if tagged.body:
                self._guesses[kind] = tagged
        return Seen(value, reply.sent_at, reply.next_page)

    async def _send(
        self, operation: Operation, request: Request, known: Tagged | None = None
    ) -> Reply:
        scope = operation.scope
        url = by_id(request.url, scope)
        if url is None or (
            self._takes_ids.get(scope.kind) is False
            and (request.method == "GET" or await self._name_holds(operation))
        ):
            return await self._send_in_share(operation, request, known)
        reply = await self._send_in_share(operation, replace(request, url=url), known)
        if reply.ok and request.route != locate(scope)[0]:
            self._takes_ids[scope.kind] = True
        elif _may_be_unrouted(reply) and await self._may_try_name(operation):
            reply = await self._send_in_share(operation, request, known)
            if reply.ok:
                self._takes_ids.setdefault(scope.kind, False)
        return replace(reply, request=request)  # An error reads better with the name.

    async def _may_try_name(self, operation: Operation) -> bool:
        """Whether a proxy or a server may know no ids, while the name is still the scope's own."""
        scope = operation.scope
        if scope.kind in self._takes_ids:
            return False
        probe = self._request(operation, "GET", "actions/runners{?per_page}", {"per_page": "1"})
        probe = replace(probe, url=by_id(probe.url, scope) or probe.url)
        reply = await self._send_in_share(operation, probe, None)
        if reply.ok:
            self._takes_ids[scope.kind] = True
        return _may_be_unrouted(reply) and await self._name_holds(operation)

    async def _name_holds(self, operation: Operation) -> bool:
        reply = await self._send_in_share(operation, self._request(operation, "GET", "", {}), None)
        if reply.status >= 500:
            raise self.failure(operation, reply)
        return reply.ok and reply.parse(Identified).id == operation.scope.id

    async def _send_in_share(
        self, operation: Operation, request: Request, known: Tagged | None
    ) -> Reply:
        if operation.ticket.priority is not Priority.POLLING:
            return await self._send_as(operation.scope, operation.ticket, request, known)
        share = self.share(operation.scope)
        price = await share.take()
        ticket = replace(operation.ticket, deadline=self._clock() + MAX_WAIT_S)
        reply = await self._send_as(operation.scope, ticket, request, known)
        share.settle(price, reply)
        return reply

    async def _send_as(
        self, scope: Scope, ticket: Ticket, request: Request, known: Tagged | None
    ) -> Reply:
        for _ in range(2):
            token = await self.credentials.token(scope, ticket.deadline)
            reply = await self.budget.send(
                ticket, replace(request, etag=_etag(known, token)), token
            )
            if not (reply.status in (401, 403) and self.credentials.rejected(scope, reply)):
                break
        return reply


@asynccontextmanager
async def open_rest(
    settings: GitHubSettings, network: Network, clock: Clock
) -> AsyncIterator[Rest]:
    async with open_transport(settings.url, network, clock) as transport:
        budget, names = Budget(transport, clock), Names()
        credentials = credentials_for(settings, transport, budget, names)
        yield Rest(transport, credentials, budget, clock, names)


def _may_be_unrouted(reply: Reply) -> bool:
    """GitHub answers 404 to a path that it lacks. A proxy may refuse one with any 4xx."""
    by_proxy = "x-github-request-id" not in reply.headers
    return reply.status == 404 or (by_proxy and 400 <= reply.status < 500)


def _subject(operation: Operation, route: str, variables: Mapping[str, str]) -> Subject | None:
    about_one = route.startswith(("actions/runs/{id}", "actions/jobs/{id}"))
    return Subject(operation.scope.path, int(variables["id"])) if about_one else None


def _etag(known: Tagged | None, token: Secret) -> str:
    if known is None:
        return ""
    return etag_of(known.body, token) if known.body else known.etag


@cache
def _page_shape(key: str | None, item: Any) -> type[Any]:
    if key is None:
        return tuple[item, ...]
    fields = [("total_count", int), ("items", tuple[item, ...])]
    return defstruct("Listing", fields, rename={"items": key}, frozen=True)
