"""What `doctor` asks of GitHub, through the coordinator's own client. Nothing here registers."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime

from msgspec import Struct

from hostler.core.model.audience import Audience, Place
from hostler.core.model.errors import Refused
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Repository, Scope
from hostler.core.model.settings import AppAuth, GitHubSettings, Network
from hostler.core.ports import Clock
from hostler.github.client.budget import Priority
from hostler.github.client.messages import Reply
from hostler.github.client.payloads import Instant, RepositoryPayload
from hostler.github.client.rest import NotFound, Operation, Rest, open_rest
from hostler.github.client.routes import (
    MANAGE_RUNNERS,
    READ_ACTIONS,
    READ_HOOKS,
    READ_METADATA,
    THE_APP,
    WRITE_ACTIONS,
    Permission,
    locate,
    repository_listing,
)
from hostler.github.directory import RestDirectory
from hostler.github.groups import Group, find_group, list_groups, read_audience
from hostler.github.jobs.deliveries import Hook, hooks_at
from hostler.github.lookups import Lookups
from hostler.github.runners import JIT_ROUTE, jit_failure
from hostler.guest.protocol import Download


class Installation(Struct, frozen=True):
    permissions: Mapping[str, str]
    events: tuple[str, ...]


class Attempt(Struct, frozen=True):
    event: str
    status: str
    status_code: int | None = None


class Deprecation(Struct, frozen=True):
    registration_deprecates_at: Instant | None = None
    runtime_deprecates_at: Instant | None = None


@asynccontextmanager
async def inspecting(
    settings: GitHubSettings, network: Network, clock: Clock
) -> AsyncIterator["Inspector"]:
    async with open_rest(settings, network, clock) as rest:
        yield Inspector(settings, rest)


class Inspector:
    def __init__(self, settings: GitHubSettings, rest: Rest) -> None:
        self._rest = rest
        self._lookups = Lookups(rest, rest.transport.github_time)
        self.identify = RestDirectory(rest).identify
        self.as_app = isinstance(settings.auth, AppAuth)
        self.github_time = rest.transport.github_time

    async def greet(self) -> Reply:
        """Any answer to a call that needs no permission. It sets `github_time`."""
        operation = self._operation(THE_APP, READ_METADATA)
        route = "/app/installations" if self.as_app else "/rate_limit"
        reply = await self._rest.call(operation, "GET", route)
        # If our clock caused the 401, that reply has corrected it.
        if self.as_app and reply.status == 401:
            reply = await self._rest.call(operation, "GET", route)
        return reply

    def check_accepted(self, greeting: Reply) -> None:
        # A server without rate limits has no such route, and says so only to a caller it knows.
        if not (greeting.ok or (greeting.status == 404 and not self.as_app)):
            raise greeting.failure(self._rest.credentials.mend(THE_APP, READ_METADATA, 401))

    async def installation(self, scope: Scope) -> Installation:
        await self._rest.credentials.token(
            scope, self._operation(scope, READ_METADATA).ticket.deadline
        )
        base, variables = locate(scope)
        operation, route = self._operation(THE_APP, READ_METADATA), f"{base}/installation"
        try:
            return (await self._rest.get(operation, route, Installation, **variables)).value
        except NotFound:  # The token is its organisation's, so this repository may still be hidden.
            raise Refused(f"The App's installation leaves out {scope}. Add it there.") from None

    async def check_manages_runners(self, scope: Scope) -> None:
        """Only a write proves it. Unused, this token just expires."""
        await self._lookups.new_token(scope)

    async def check_jit(self, scope: Scope) -> None:
        """A request with no name or labels can make no runner, but shows that the route exists."""
        operation = self._operation(scope, MANAGE_RUNNERS[scope.kind])
        reply = await self._rest.call(operation, "POST", JIT_ROUTE, {})
        if reply.status not in (400, 422):
            raise await jit_failure(self._rest, operation, reply)

    async def some_repositories(self, organisation: Scope) -> list[Repository]:
        """The first page only: a large organisation's whole listing takes minutes."""
        operation = self._operation(organisation, READ_METADATA)
        route, key = repository_listing(as_app=self.as_app)
        page = await anext(self._rest.pages(operation, route, key, RepositoryPayload))
        return [each.repository() for each in page.items if not (each.archived or each.disabled)]

    async def check_runs(self, repository: Scope) -> None:
        operation = self._operation(repository, READ_ACTIONS)
        reply = await self._rest.call(operation, "GET", "actions/runs{?per_page}", per_page="1")
        if not reply.ok:
            raise self._rest.failure(operation, reply)

    def mend_for_actions(self, scope: Scope, *, write: bool) -> str:
        return self._rest.credentials.mend(scope, WRITE_ACTIONS if write else READ_ACTIONS, 403)

    async def group(self, pool: Pool, scope: Scope) -> Group | None:
        """Raises if the pool names one that is missing. None: the default one is not listed."""
        operation = self._operation(scope, MANAGE_RUNNERS[scope.kind])
        await self._lookups.group(operation, pool)
        return find_group(await list_groups(self._rest, operation), pool.runner_group)

    async def audience(self, place: Place) -> Audience:
        return await read_audience(self._rest, place)

    async def hooks(self, url: str, owner: Scope) -> list[Hook]:
        """Those of a scope's own, or of `THE_APP`, that point at `url`."""
        return await hooks_at(self._rest, self._operation(owner, READ_HOOKS[owner.kind]), url)

    async def attempts(self, hook: Hook) -> tuple[Attempt, ...]:
        """The newest page of its log, newest first."""
        operation = self._operation(hook.owner, READ_HOOKS[hook.owner.kind])
        route = f"{hook.route}/deliveries{{?per_page}}"
        return (await self._rest.get(operation, route, tuple[Attempt, ...], per_page="100")).value

    async def release(self, scope: Scope) -> Download | None:
        """The current runner for some platform, if GitHub offers any with a checksum."""
        packages = await self._lookups.packages(self._operation(scope, MANAGE_RUNNERS[scope.kind]))
        return next(filter(None, (each.download() for each in packages)), None)

    async def deprecation(self, scope: Scope, version: str) -> datetime | None:
        """When GitHub stops taking this version. Enterprise Server does not say."""
        operation = self._operation(scope, MANAGE_RUNNERS[scope.kind])
        route = "actions/runners/deprecations/{version}"
        try:
            ends = (await self._rest.get(operation, route, Deprecation, version=version)).value
        except NotFound:
            return None
        dates = (ends.registration_deprecates_at, ends.runtime_deprecates_at)
        return min(filter(None, dates), default=None)

    def _operation(self, scope: Scope, permission: Permission) -> Operation:
        return self._rest.operation(scope, Priority.CLEAN_UP, permission)


def token_expiry(greeting: Reply) -> datetime | None:
    text = greeting.headers.get("github-authentication-token-expiration", "")
    try:
        return datetime.strptime(text.replace("UTC", "+0000"), "%Y-%m-%d %H:%M:%S %z")
    except ValueError:
        return None


def classic_scopes(greeting: Reply) -> frozenset[str] | None:
    """None for any other credential than a classic token."""
    text = greeting.headers.get("x-oauth-scopes")
    return None if text is None else frozenset(text.replace(",", " ").split())
