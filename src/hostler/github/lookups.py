"""What a registration needs besides its own call: a group, a visibility, a token, a download.

Each is cached, so that on the usual path a registration is one call.
"""

import re
from dataclasses import replace

from msgspec import Struct

from hostler.core.model.errors import Refused
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.ports import Clock
from hostler.github.client.budget import Priority
from hostler.github.client.caches import Expiring
from hostler.github.client.payloads import RepositoryPayload, TokenPayload, printable
from hostler.github.client.rest import NotFound, Operation, Rest
from hostler.github.client.routes import MANAGE_RUNNERS, READ_METADATA
from hostler.github.groups import DEFAULT_GROUP, Group, find_group, is_default, list_groups
from hostler.guest.protocol import Download
from hostler.guest.runner.versions import VERSION_PATTERN

LOOKUP_TTL_S = 300  # For a group's id, a repository's visibility and the list of downloads.
DOWNLOAD_TOKEN_LIFE_S = 30  # GitHub says only that it is short-lived
REGISTRATION_TOKEN_MARGIN_S = 900  # a machine may have yet to boot before it uses the token


class Package(Struct, frozen=True):
    os: str
    architecture: str
    download_url: str
    sha256_checksum: str | None = None
    temp_download_token: str | None = None
    filename: str = ""

    def download(self) -> Download | None:
        """Return None if it cannot be checked. GitHub gives the version only in the file's name."""
        if not self.sha256_checksum:
            return None
        named = re.search(rf"-({VERSION_PATTERN})\.(tar|zip)", self.filename or self.download_url)
        return Download(
            url=self.download_url,
            sha256=self.sha256_checksum,
            token=self.temp_download_token or "",
            version=named[1] if named else "",
            platform=f"{self.os}-{self.architecture}",
        )


class Lookups:
    def __init__(self, rest: Rest, github_time: Clock) -> None:
        self._rest = rest
        self._now = github_time
        self._groups: Expiring[tuple[Scope, str], Group] = Expiring(github_time)
        self._public: Expiring[Scope, bool] = Expiring(github_time)
        self._tokens: Expiring[Scope, Secret] = Expiring(github_time)
        self._packages: Expiring[Scope, tuple[Package, ...]] = Expiring(github_time)

    async def check_visibility(self, operation: Operation, pool: Pool) -> None:
        """GitHub hands a runner any job in its scope, so matching jobs to pools is no guard."""
        if operation.scope.kind != "repository" or pool.allow_public:
            return
        if await self._public.get(operation.scope, lambda: self._fetch_public(operation)):
            raise Refused(
                f"{operation.scope} is public, so anyone's pull request could run on pool "
                f"{pool.name}. Take it out of the pool's scope, or make it private. A pool may "
                "serve it with `allow_public` only if its machines isolate their jobs, which the "
                "process driver's do not."
            )

    async def group(self, operation: Operation, pool: Pool) -> Group:
        scope, name = operation.scope, pool.runner_group.lower()
        if scope.kind == "repository" or is_default(name):
            return DEFAULT_GROUP
        return await self._groups.get((scope, name), lambda: self._fetch_group(operation, name))

    def invalidate(self, scope: Scope, group: Group) -> None:
        self._groups.expire((scope, group.name.lower()), group)

    async def token(self, operation: Operation) -> Secret:
        return await self._tokens.get(operation.scope, lambda: self._fetch_token(operation))

    async def new_token(self, scope: Scope) -> Secret:
        operation = self._rest.operation(scope, Priority.REGISTRATION, MANAGE_RUNNERS[scope.kind])
        return (await self._fetch_token(operation))[0]

    async def packages(self, operation: Operation) -> tuple[Package, ...]:
        return await self._packages.get(operation.scope, lambda: self._fetch_packages(operation))

    async def download(
        self, operation: Operation, platform: str, *, afresh: bool = False
    ) -> Download:
        if afresh:
            self._packages.forget(operation.scope)
        for each in await self.packages(operation):
            if (download := each.download()) and download.platform == platform:
                return download
        raise Refused(
            f"GitHub lists no runner with a checksum for {printable(platform, 40)} in "
            f"{operation.scope}, so none can be downloaded safely. Put the runner in the image."
        )

    async def _fetch_public(self, operation: Operation) -> tuple[bool, float]:
        operation = replace(operation, permission=READ_METADATA)
        try:
            public = not (await self._rest.get(operation, "", RepositoryPayload)).value.private
        except NotFound:
            public = False  # A 404 proves nothing, and the registration will say what is wrong.
        # A refusal is not kept, or it would outlast its mend.
        return public, self._now() + (0 if public else LOOKUP_TTL_S)

    async def _fetch_group(self, operation: Operation, name: str) -> tuple[Group, float]:
        groups = await list_groups(self._rest, operation)
        if group := find_group(groups, name):
            return group, self._now() + LOOKUP_TTL_S
        known = printable(", ".join(group.name for group in groups))
        raise Refused(
            f'{operation.scope} has no runner group "{name}". Create it, or set the pool\'s '
            f"`runner_group` to one of: {known}."
        )

    async def _fetch_token(self, operation: Operation) -> tuple[Secret, float]:
        reply = await self._rest.call(operation, "POST", "actions/runners/registration-token")
        if not reply.ok:
            raise self._rest.failure(operation, reply)
        return reply.parse(TokenPayload).until(REGISTRATION_TOKEN_MARGIN_S)

    async def _fetch_packages(self, operation: Operation) -> tuple[tuple[Package, ...], float]:
        seen = await self._rest.get(operation, "actions/runners/downloads", tuple[Package, ...])
        with_token = any(package.temp_download_token for package in seen.value)
        return seen.value, self._now() + (DOWNLOAD_TOKEN_LIFE_S if with_token else LOOKUP_TTL_S)
