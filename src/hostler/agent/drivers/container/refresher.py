"""Keeping the engine's images fresh, without making a job wait and without filling its disk.

A tag can move, so an image that machines use is pulled again daily, in the background. If that
fails, the old image stays. A pulled image that a later pull has replaced is removed, once it has no
tag and no container.

An image that was built on this host must never be replaced by a stranger's of the same name. So one
that we did not pull is left alone until its registry has shown that it has that very image.
"""

import contextlib
import time
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from hostler.agent.drivers.container.engine import Engine, Rejected
from hostler.agent.drivers.container.pulls import Pulls
from hostler.agent.files import write_private
from hostler.agent.tasks import SingleFlight
from hostler.core.model.errors import HostlerError

REFRESH_S = 24 * 3600
RETRY_S = 3600
MAX_REMEMBERED = 100  # This bounds the pulled images and the replaced ones, each.
MAX_DIGESTS_TRIED = 3

log = structlog.get_logger()


class _Image(Struct, rename="pascal"):
    id: str
    repo_tags: list[str] | None = None
    repo_digests: list[str] | None = None


class _Pulled(Struct):
    id: str = ""  # of the image that the registry last gave for this name
    due_at: float = 0


class _Memory(Struct):
    pulled: dict[str, _Pulled] = {}  # by name, the longest unused first
    replaced: list[str] = []  # ids


class ImageRefresher:
    def __init__(self, engine: Engine, pulls: Pulls, path: Path) -> None:
        """Read what an earlier agent remembered at `path`. This blocks."""
        self._engine = engine
        self._pulls = pulls
        self._path = path
        self._tasks = SingleFlight[None]()
        try:
            self._memory = msgspec.json.decode(path.read_bytes(), type=_Memory)
        except (OSError, msgspec.DecodeError):
            self._memory = _Memory()

    async def close(self) -> None:
        await self._tasks.close()

    async def pull(self, name: str) -> None:
        await self._pulls.pull(name)
        if image := await self._inspect(name):
            if (before := self._pulled(name).id) not in ("", image.id, *self._memory.replaced):
                self._memory.replaced.append(before)
            self._remember(name, _Pulled(image.id, time.time() + REFRESH_S))
            self._save()

    def refresh_soon(self, name: str) -> None:
        """Call this when an image has been used. A name with a digest can never change."""
        left_s = self._pulled(name).due_at - time.time()
        if "@" not in name and not 0 < left_s <= REFRESH_S:  # The clock may have been set back.
            self._tasks.start(name, lambda: self._refresh(name))

    def prune_soon(self) -> None:
        """Call this when a container has been removed."""
        if self._memory.replaced:
            self._tasks.start("", self._prune)

    async def _refresh(self, name: str) -> None:
        ours = self._pulled(name).id
        self._remember(name, _Pulled(ours, time.time() + RETRY_S))
        try:
            image = await self._inspect(name)
            if image and (image.id == ours or await self._is_from_registry(name, image)):
                self._remember(name, _Pulled(image.id, time.time() + RETRY_S))
                await self.pull(name)
        except HostlerError as error:
            log.warning("could not refresh an image, so the old one is used", why=str(error))
        self.prune_soon()

    async def _is_from_registry(self, name: str, image: _Image) -> bool:
        """Ask the registry, since Podman and containerd give a digest even to a local build."""
        head, slash, last = name.rpartition("/")
        repository = head + slash + last.partition(":")[0]
        digests = sorted({each.partition("@")[2] for each in image.repo_digests or ()})
        for digest in digests[:MAX_DIGESTS_TRIED]:
            with contextlib.suppress(HostlerError):
                await self._pulls.pull(f"{repository}@{digest}")
                return True
        return False

    async def _prune(self) -> None:
        for image_id in list(self._memory.replaced):
            with contextlib.suppress(HostlerError):  # An image that is in use is tried again later.
                image = await self._inspect(image_id)
                if image and all("@" in tag for tag in image.repo_tags or ()):
                    await self._engine.call("DELETE", f"/images/{image_id}")
                self._memory.replaced.remove(image_id)
                self._save()

    async def _inspect(self, name: str) -> _Image | None:
        try:
            return msgspec.convert(await self._engine.json("GET", f"/images/{name}/json"), _Image)
        except Rejected as error:
            if error.status != 404:
                raise
            return None

    def _pulled(self, name: str) -> _Pulled:
        return self._memory.pulled.get(name, _Pulled())

    def _remember(self, name: str, pulled: _Pulled) -> None:
        others = [each for each in self._memory.pulled.items() if each[0] != name]
        self._memory.pulled = dict([*others, (name, pulled)][-MAX_REMEMBERED:])

    def _save(self) -> None:
        kept = _Memory(self._memory.pulled, self._memory.replaced[-MAX_REMEMBERED:])
        # A lost record costs only an extra pull, or an image that is left behind.
        with contextlib.suppress(OSError):
            write_private(self._path, msgspec.json.encode(kept))
