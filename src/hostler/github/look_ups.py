"""What a registration needs besides its own call: a group, a visibility, a token, a download.

Each is cached, so that on the usual path a registration is one call.
"""

import re
from dataclasses import replace

from msgspec import Struct

from hostler.core.model.errors import Refused
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.core.model.settings import Secret
from hostler.core.ports import Clock
from hostler.github.client.budget import Priority
from hostler.github.client.caches import Expiring
from hostler.github.client.payloads import RepositoryPayload, TokenPayload, printable
from hostler.github.client.rest import Errand, NotFound, Rest
from hostler.github.client.routes import MANAGE_RUNNERS, READ_METADATA
from hostler.github.groups import DEFAULT_GROUP, Group, find_group, is_default, list_groups
from hostler.guest.protocol import Download
from hostler.guest.runner.versions import VERSION_PATTERN

LOOK_UP_LIFE_S = 300  # of a group's id, a repository's visibility and the list of downloads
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


class LookUps:
    def __init__(self, rest: Rest, github_time: Clock) -> None:
        self._rest = rest
        self._now = github_time
        self._groups: Expiring[tuple[Scope, str], Group] = Expiring(github_time)
        self._public: Expiring[Scope, bool] = Expiring(github_time)
        self._tokens: Expiring[Scope, Secret] = Expiring(github_time)
        self._packages: Expiring[Scope, tuple[Package, ...]] = Expiring(github_time)

    async def check_visibility(self, errand: Errand, pool: Pool) -> None:
        """GitHub hands a runner any job in its scope, so matching jobs to pools is no guard."""
        if errand.scope.kind != "repository" or pool.allow_public:
            return
        if await self._public.get(errand.scope, lambda: self._fetch_public(errand)):
            raise Refused(
                f"{errand.scope} is public, so anyone's pull request could run on pool "
                f"{pool.name}. Take it out of the pool's scope, or make it private. A pool may "
                "serve it with `allow_public` only if its machines isolate their jobs, which the "
                "process driver's do not."
            )

    async def group(self, errand: Errand, pool: Pool) -> Group:
        scope, name = errand.scope, pool.runner_group.lower()
        if scope.kind == "repository" or is_default(name):
            return DEFAULT_GROUP
        return await self._groups.get((scope, name), lambda: self._fetch_group(errand, name))

    def doubt(self, scope: Scope, group: Group) -> None:
        self._groups.expire((scope, group.name.lower()), group)

    async def token(self, errand: Errand) -> Secret:
        return await self._tokens.get(errand.scope, lambda: self._fetch_token(errand))

    async def new_token(self, scope: Scope) -> Secret:
        errand = self._rest.errand(scope, Priority.REGISTRATION, MANAGE_RUNNERS[scope.kind])
        return (await self._fetch_token(errand))[0]

    async def packages(self, errand: Errand) -> tuple[Package, ...]:
        return await self._packages.get(errand.scope, lambda: self._fetch_packages(errand))

    async def download(self, errand: Errand, platform: str, *, afresh: bool = False) -> Download:
        if afresh:
            self._packages.forget(errand.scope)
        for each in await self.packages(errand):
            if (download := each.download()) and download.platform == platform:
                return download
        raise Refused(
            f"GitHub lists no runner with a checksum for {printable(platform, 40)} in "
            f"{errand.scope}, so none can be downloaded safely. Put the runner in the image."
        )

    async def _fetch_public(self, errand: Errand) -> tuple[bool, float]:
        errand = replace(errand, permission=READ_METADATA)
        try:
            public = not (await self._rest.get(errand, "", RepositoryPayload)).value.private
        except NotFound:
            public = False  # it proves nothing, and the registration will say what is wrong
        return public, self._now() + LOOK_UP_LIFE_S

    async def _fetch_group(self, errand: Errand, name: str) -> tuple[Group, float]:
        groups = await list_groups(self._rest, errand)
        if group := find_group(groups, name):
            return group, self._now() + LOOK_UP_LIFE_S
        known = printable(", ".join(group.name for group in groups))
        raise Refused(
            f'{errand.scope} has no runner group "{name}". Create it, or set the pool\'s '
            f"`runner_group` to one of: {known}."
        )

    async def _fetch_token(self, errand: Errand) -> tuple[Secret, float]:
        reply = await self._rest.call(errand, "POST", "actions/runners/registration-token")
        if not reply.ok:
            raise self._rest.failure(errand, reply)
        return reply.parse(TokenPayload).until(REGISTRATION_TOKEN_MARGIN_S)

    async def _fetch_packages(self, errand: Errand) -> tuple[tuple[Package, ...], float]:
        seen = await self._rest.get(errand, "actions/runners/downloads", tuple[Package, ...])
        with_token = any(package.temp_download_token for package in seen.value)
        return seen.value, self._now() + (DOWNLOAD_TOKEN_LIFE_S if with_token else LOOK_UP_LIFE_S)
