"""Which scale set is a pool's: found by its name or made, and never deleted."""

from collections.abc import AsyncIterator
from typing import Any

import structlog
from msgspec import Struct

from hostler.core.errors import Refused
from hostler.core.pools import Pool
from hostler.core.ports import Clock
from hostler.core.scope import Scope
from hostler.github.budget import Priority
from hostler.github.caches import Expiring
from hostler.github.groups import DEFAULT_GROUP, Group, find_group, is_default, list_groups
from hostler.github.look_ups import LOOK_UP_LIFE_S, LookUps
from hostler.github.payloads import Id, Identified, printable
from hostler.github.rest import Rest
from hostler.github.routes import MANAGE_RUNNERS
from hostler.github.service import SETS, Service, Values, expect

log = structlog.get_logger()

_MEND = "Check the pool's `name`, `labels` and `runner_group`."


class _Label(Struct, frozen=True):
    name: str


class _Set(Struct, frozen=True, rename="camel"):
    id: Id
    runner_group_id: int = DEFAULT_GROUP.id
    labels: tuple[_Label, ...] = ()

    @property
    def label_names(self) -> set[str]:
        return {label.name.lower() for label in self.labels}


class Found(Struct, frozen=True):
    id: int
    in_its_group: bool


class Sets:
    def __init__(self, service: Service, rest: Rest, look_ups: LookUps, clock: Clock) -> None:
        self._service = service
        self._rest = rest
        self._look_ups = look_ups
        self._clock = clock
        self._found: Expiring[Pool, Found] = Expiring(clock)

    async def find(self, pool: Pool) -> Found:
        """Return the pool's set, unless it would serve public repositories against its wishes."""
        return await self._found.get(pool, lambda: self._look_up(pool))

    def doubt(self, pool: Pool, found: Found) -> None:
        self._found.expire(pool, found)

    async def align(self, pool: Pool, set_id: int) -> None:
        scope, path = pool.scopes[0], f"{SETS}/{set_id}"
        group_id = await self._group_id(scope, pool.runner_group)
        now = expect(await self._service.call(scope, "GET", path), _Set, _MEND)
        if (now.label_names, now.runner_group_id) != (set(pool.labels), group_id):
            was = printable(", ".join(sorted(now.label_names)))
            reply = await self._service.call(scope, "PATCH", path, _wish(pool, group_id))
            before, now = now, expect(reply, _Set, _MEND)
            self.doubt(pool, Found(set_id, in_its_group=False))
            if now != before:
                log.info("updated a scale set", pool=pool.name, labels_before=was)
        if lacking := sorted(set(pool.labels) - now.label_names):
            raise Refused(
                f"GitHub did not give scale set {pool.name} the label {', '.join(lacking)}, so "
                "jobs that name it will not come. Take it out of the pool's `labels`, or on "
                "Enterprise Server 3.18 to 3.20 turn on "
                "DistributedTask.AllowRunnerScaleSetCustomLabels."
            )

    async def _look_up(self, pool: Pool) -> tuple[Found, float]:
        scope = pool.scopes[0]
        errand = self._rest.errand(scope, Priority.REGISTRATION, MANAGE_RUNNERS[scope.kind])
        await self._look_ups.check_visibility(errand, pool)
        groups = [] if scope.kind == "repository" else await list_groups(self._rest, errand)
        if groups and not pool.allow_public:
            _check_closed(pool, find_group(groups, pool.runner_group))
        return await self._adopt_or_make(pool, groups), self._clock() + LOOK_UP_LIFE_S

    async def _adopt_or_make(self, pool: Pool, groups: list[Group]) -> Found:
        scope = pool.scopes[0]
        group_id = await self._group_id(scope, pool.runner_group)
        if found := await self._named(pool, group_id):
            return Found(found.id, in_its_group=True)
        async for group, found in self._elsewhere(pool, groups):
            if pool.runner_group:
                return Found(found.id, in_its_group=False)
            raise Refused(
                f'Scale set {pool.name} is in the runner group "{printable(group.name)}", and '
                "moving it would change who may use it. Set the pool's `runner_group` to that "
                'group, or to "Default" to move it.'
            )
        reply = await self._service.call(scope, "POST", SETS, _wish(pool, group_id))
        made = expect(reply, _Set, _MEND)
        log.info("made a scale set", pool=pool.name, scope=str(scope))
        return Found(made.id, in_its_group=True)

    async def _elsewhere(
        self, pool: Pool, groups: list[Group]
    ) -> AsyncIterator[tuple[Group, _Set]]:
        own = find_group(groups, pool.runner_group)
        for group in groups:
            if group is not own and not group.inherited:
                group_id = await self._group_id(pool.scopes[0], group.name)
                if found := await self._named(pool, group_id):
                    yield group, found

    async def _named(self, pool: Pool, group_id: int) -> _Set | None:
        query: dict[str, str | int] = {"runnerGroupId": group_id, "name": pool.name}
        reply = await self._service.call(pool.scopes[0], "GET", SETS, query=query)
        return next(iter(expect(reply, Values[_Set], _MEND).value), None)

    async def _group_id(self, scope: Scope, name: str) -> int:
        if is_default(name):
            return DEFAULT_GROUP.id
        path, query = "_apis/runtime/runnergroups/", {"groupName": name}
        reply = await self._service.call(scope, "GET", path, query=query)
        if groups := expect(reply, Values[Identified], _MEND).value:
            return groups[0].id
        raise Refused(
            f'{scope} has no runner group "{printable(name)}". Create it, or change the pool\'s '
            "`runner_group`."
        )


def _check_closed(pool: Pool, group: Group | None) -> None:
    """A count does not say whose jobs it is of, so the group is the only guard."""
    if group and group.allows_public_repositories:
        raise Refused(
            f"Scale set {pool.name} is not served, because its runner group "
            f'"{printable(group.name)}" would let anyone\'s pull request run on it. Clear "Allow '
            "public repositories\" in that group's settings on GitHub, choose another "
            "`runner_group`, or set `allow_public` if the pool's machines isolate their jobs."
        )


def _wish(pool: Pool, group_id: int) -> dict[str, Any]:
    labels = (pool.name if label == pool.name.lower() else label for label in pool.labels)
    return {
        "name": pool.name,
        "runnerGroupId": group_id,
        "labels": [{"name": label, "type": "System"} for label in labels],
        "RunnerSetting": {"disableUpdate": False},  # as for any other JIT runner
    }
