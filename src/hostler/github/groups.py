"""Runner groups: which one a pool's runners join, and whom it lets use them.

GitHub hands a runner any job that its group admits, whatever the pool was launched for. So a group
that is open to public repositories undoes `allow_public = false`. Finding those is an operation of
its own, so that no job waits on it.
"""

from collections.abc import Sequence

import structlog
from msgspec import Struct

from hostler.core.model.audience import Audience, Place
from hostler.core.model.errors import HostlerError
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.github.client.budget import Priority
from hostler.github.client.payloads import Id, RepositoryPayload, printable
from hostler.github.client.rest import Operation, Rest
from hostler.github.client.routes import MANAGE_RUNNERS, READ_METADATA

log = structlog.get_logger()


class Group(Struct, frozen=True):
    id: Id
    name: str
    inherited: bool = False
    visibility: str = "all"
    allows_public_repositories: bool = False
    restricted_to_workflows: bool = False


DEFAULT_GROUP = Group(id=1, name="")


def is_default(name: str) -> bool:
    return name.lower() in ("", "default")


async def list_groups(rest: Rest, operation: Operation) -> list[Group]:
    pages = rest.pages(operation, "actions/runner-groups", "runner_groups", Group)
    return [group async for page in pages for group in page.items]


def find_group(groups: Sequence[Group], name: str) -> Group | None:
    if is_default(name):
        return next((group for group in groups if group.id == DEFAULT_GROUP.id), None)
    # An organisation also lists its enterprise's groups, which may share a name with its own.
    named = (group for group in groups if group.name.lower() == name.lower())
    return min(named, key=lambda group: group.inherited, default=None)


async def read_audience(rest: Rest, place: Place) -> Audience:
    scope = place.scope
    if scope.kind == "repository":
        operation = rest.operation(scope, Priority.REGISTRATION, READ_METADATA)
        return Audience(public=not (await rest.get(operation, "", RepositoryPayload)).value.private)
    operation = rest.operation(scope, Priority.REGISTRATION, MANAGE_RUNNERS[scope.kind])
    group = find_group(await list_groups(rest, operation), place.group)
    if group is None:
        # The default group always exists. If it is not listed, it has to be taken for open.
        return Audience(public=True) if is_default(place.group) else Audience(missing=True)
    selected, repositories = group.visibility == "selected", None
    # Only an organisation lists a group's repositories: an enterprise lists organisations.
    if selected and scope.kind == "organisation":
        route = "actions/runner-groups/{id}/repositories"
        pages = rest.pages(operation, route, "repositories", RepositoryPayload, id=str(group.id))
        repositories = frozenset([each.full_name.lower() async for p in pages for each in p.items])
    return Audience(
        public=group.allows_public_repositories,
        repositories=repositories,
        chosen_owners=selected and scope.kind == "enterprise",
        chosen_workflows=group.restricted_to_workflows,
    )


async def admitted(rest: Rest, scope: Scope, name: str) -> frozenset[str] | None:
    """Only an organisation lists a group's repositories: an enterprise lists organisations."""
    if scope.kind != "organisation":
        return None
    operation = rest.operation(scope, Priority.POLLING, MANAGE_RUNNERS[scope.kind])
    group = find_group(await list_groups(rest, operation), name)
    if group is None or group.visibility != "selected":
        return None
    route = "actions/runner-groups/{id}/repositories"
    pages = rest.pages(operation, route, "repositories", RepositoryPayload, id=str(group.id))
    return frozenset([each.full_name.lower() async for page in pages for each in page.items])


class Exposures:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._groups: dict[Scope, list[Group]] = {}

    async def find(self, pools: Sequence[Pool]) -> list[str]:
        """A sentence for each pool that public repositories can use against its wishes.

        Where a scope's groups cannot be read, that is logged and the last reading stands.
        """
        at_risk = [
            (pool, scope)
            for pool in pools
            for scope in pool.scopes
            if scope.kind != "repository" and not pool.allow_public
        ]
        for scope in dict.fromkeys(scope for _, scope in at_risk):
            await self._read(scope)
        return [
            f"Anyone's pull request to a public repository in {scope} can run on pool {pool.name}, "
            f'because the runner group "{printable(group.name)}" allows it. Clear "Allow public '
            "repositories\" in that group's settings on GitHub, or set the pool's `runner_group` "
            "to a group without it."
            for pool, scope in at_risk
            if (group := find_group(self._groups.get(scope, ()), pool.runner_group))
            and group.allows_public_repositories
        ]

    async def _read(self, scope: Scope) -> None:
        operation = self._rest.operation(scope, Priority.POLLING, MANAGE_RUNNERS[scope.kind])
        try:
            self._groups[scope] = await list_groups(self._rest, operation)
        except HostlerError as error:
            log.warning("could not check the runner groups", scope=str(scope), error=str(error))
