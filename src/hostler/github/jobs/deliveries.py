"""GitHub's log of webhook deliveries, read for the repositories whose `queued` events were lost.

An old payload says what a job was, not what it is, and a redelivery would only repeat it. So one
payload is read for each repository, to learn its name, and a poll then finds all its jobs.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct
from yarl import URL

from hostler.core.model.errors import Refused
from hostler.core.model.scope import Repository, Scope
from hostler.core.ports import Clock
from hostler.github.client.budget import Priority
from hostler.github.client.caches import Expiring
from hostler.github.client.payloads import Id, Instant
from hostler.github.client.rest import NotFound, Operation, Rest
from hostler.github.client.routes import READ_HOOKS, THE_APP
from hostler.github.jobs.webhooks import Origin

HOOKS_LIFE_S = 3600  # How long a list of hooks, or a refusal to list them, is cached.
MAX_PAGES = 10
MAX_REPOSITORIES = 100
OVERLAP_S = 120  # an attempt is logged once it is over, so it can appear below later ones


class _Target(Struct, frozen=True):
    url: str = ""  # This is never shown, because another hook's URL may hold a secret.


class _ListedHook(Struct, frozen=True):
    id: Id
    active: bool = True
    events: tuple[str, ...] = ()
    config: _Target = _Target()


class Hook(Struct, frozen=True):
    """GitHub shows neither the events of an App's own nor whether it is active."""

    owner: Scope  # or `THE_APP`
    route: str
    events: tuple[str, ...] = ()
    active: bool = True


class _Attempt(Struct, frozen=True):
    id: Id
    guid: str
    delivered_at: Instant
    status: str  # GitHub's own filter goes by the status code, which a time-out lacks
    event: str
    action: str | None = None
    repository_id: int | None = None


class _Sent(Struct, frozen=True):
    payload: Origin | None = None


class _Delivery(Struct, frozen=True):
    request: _Sent


class _Bookmark(Struct, frozen=True):
    since: float = -math.inf
    seen: frozenset[int] = frozenset()


class Deliveries:
    def __init__(self, rest: Rest, clock: Clock) -> None:
        self._rest = rest
        self._clock = clock
        self._hooks: Expiring[tuple[Scope, str], Sequence[str] | Refused] = Expiring(clock)
        self._bookmarks: dict[tuple[Scope, str], _Bookmark] = {}

    async def missed(self, scope: Scope, url: str) -> list[Repository]:
        operation = self._rest.operation(scope, Priority.POLLING, READ_HOOKS[scope.kind])
        hooks = await self._hooks.get((scope, url), lambda: self._find_hooks(operation, url))
        if isinstance(hooks, Refused):
            raise hooks.with_traceback(None)
        found: list[Repository] = []
        bookmarks = {}
        for hook in hooks:
            bookmark = self._bookmarks.get((scope, hook), _Bookmark())
            attempts = await self._attempts(operation, hook, bookmark.since)
            for attempt in _lost(attempts, bookmark.seen):
                found += await self._origin(operation, hook, attempt)
            if attempts:
                newest = max(each.delivered_at for each in attempts).timestamp()
                seen = frozenset(each.id for each in attempts)
                bookmarks[scope, hook] = _Bookmark(newest - OVERLAP_S, seen)
        # Bookmarks move last, so that a reading that fails loses nothing.
        self._bookmarks |= bookmarks
        return found

    async def _find_hooks(
        self, operation: Operation, url: str
    ) -> tuple[Sequence[str] | Refused, float]:
        """The routes of the hooks that point at `url`."""
        until = self._clock() + HOOKS_LIFE_S
        try:
            return [hook.route for hook in await hooks_at(self._rest, operation, url)], until
        except Refused as refusal:
            return refusal, until

    async def _attempts(self, operation: Operation, hook: str, since: float) -> list[_Attempt]:
        """Newest first."""
        attempts: list[_Attempt] = []
        pages_left = MAX_PAGES
        async for page in self._rest.pages(operation, f"{hook}/deliveries", None, _Attempt):
            recent = [each for each in page.items if each.delivered_at.timestamp() >= since]
            attempts += recent
            pages_left -= 1
            if len(recent) < len(page.items) or not pages_left:
                break
        return attempts

    async def _origin(self, operation: Operation, hook: str, attempt: _Attempt) -> list[Repository]:
        with suppress(NotFound):  # The delivery may have just left GitHub's log.
            route = f"{hook}/deliveries/{{id}}"
            seen = await self._rest.get(operation, route, _Delivery, id=str(attempt.id))
            if payload := seen.value.request.payload:
                return [payload.origin()]
        return []


async def hooks_at(rest: Rest, operation: Operation, url: str) -> list[Hook]:
    """Those of the operation's scope, or of `THE_APP`, that point at `url`."""
    if operation.scope == THE_APP:
        with suppress(NotFound):  # the App has no webhook
            if _same_place((await rest.get(operation, "/app/hook/config", _Target)).value.url, url):
                return [Hook(THE_APP, "/app/hook")]
        return []
    return [
        Hook(operation.scope, f"hooks/{each.id}", each.events, each.active)
        async for page in rest.pages(operation, "hooks", None, _ListedHook)
        for each in page.items
        if _same_place(each.config.url, url)
    ]


def _lost(attempts: Sequence[_Attempt], seen: frozenset[int]) -> list[_Attempt]:
    """For each repository, the newest `queued` event that no attempt delivered."""
    delivered = {each.guid for each in attempts if each.status == "OK"}
    lost: dict[int | None, _Attempt] = {}
    for each in attempts:
        queued = (each.event, each.action) == ("workflow_job", "queued")
        if queued and each.guid not in delivered and each.id not in seen:
            lost.setdefault(each.repository_id, each)
    return list(lost.values())[:MAX_REPOSITORIES]


def _same_place(one: str, other: str) -> bool:
    try:
        targets = {(u.scheme, u.host, u.port, u.path) for u in (URL(one), URL(other))}
    except ValueError:
        return False
    return len(targets) == 1
