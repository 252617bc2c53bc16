"""Keeping OCI images in Tart's cache, and their tags up to date.

A macOS image is tens of gigabytes, so its pull may take longer than any machine is given to boot.
A pull therefore belongs to no machine, and outlives both the machines that wait for it and the
agent. Tart moves a tag only once the new image is whole, and then removes the old one, so clones
carry on during a pull and after one that fails.
"""

import asyncio
import hashlib
from pathlib import Path

import structlog

from hostler.agent.drivers.tart.cli import Detached, Listed, Tart
from hostler.agent.files import make_private
from hostler.agent.tasks import SingleFlight
from hostler.core.model.errors import HostlerError, Refused, Unavailable

REFRESH_S = 24 * 3600.0
RETRY_S = 3600.0
PULL_S = 6 * 3600.0
POLL_S = 60.0
SPARE_GIB = 10  # what a refresh must leave free for the VMs that run meanwhile

log = structlog.get_logger()


def is_remote(image: str) -> bool:
    """Whether an image is in a registry. The name of a local VM has no slash."""
    return "/" in image


class Pulls:
    def __init__(self, tart: Tart, folder: Path) -> None:
        self._tart = tart
        self._folder = folder
        self._due: dict[str, float] = {}  # when to pull each image next, by the loop's clock
        self._under_way = SingleFlight[str]()

    def keep_fresh(self, image: str) -> None:
        """Have `run` pull an image now, since its age is unknown, and then daily."""
        self._due.setdefault(_in_full(image), 0)

    async def cached(self, image: str) -> Listed | None:
        images = await self._tart.cached_images()
        return next((each for each in images if each.name == _in_full(image)), None)

    async def ensure(self, image: str) -> None:
        """Return once an image can be cloned, which is at once if any version of it is cached."""
        if not await self.cached(image) and (problem := await self._pull(_in_full(image))):
            raise Refused(problem)
        self.keep_fresh(image)

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        try:
            while True:
                for image in [image for image, due in self._due.items() if due <= clock()]:
                    problem = await self._refresh(image)
                    self._due[image] = clock() + (RETRY_S if problem else REFRESH_S)
                    if problem:
                        log.warning("an image was not pulled; any older one stays", why=problem)
                await asyncio.sleep(POLL_S)
        finally:
            await self._under_way.close()

    async def _refresh(self, image: str) -> str:
        """Pull an image again if that is worthwhile. Return what went wrong, or ""."""
        try:
            old = await self.cached(image)
            free_gib = await asyncio.to_thread(self._tart.free_gib)
        except (HostlerError, OSError) as error:
            return str(error)
        if old and "@" in image:  # a digest never changes
            return ""
        if old and free_gib < (needed_gib := old.size + SPARE_GIB):
            return (
                f"a new {image} would need {needed_gib} GiB beside the old one, and the disk of "
                f"{self._tart.home} has {free_gib} free: make room"
            )
        return await self._pull(image)

    async def _pull(self, image: str) -> str:
        """Start a pull, or join the one under way. Return what went wrong, or ""."""
        return await self._under_way.join(image, lambda: self._attempt(image))

    async def _attempt(self, image: str) -> str:
        folder = self._folder / hashlib.sha256(image.encode()).hexdigest()[:16]
        command = Detached(self._tart, folder)
        try:
            await asyncio.to_thread(make_private, folder)
            await _finish(command)  # an earlier agent's pull may still be under way
            log.info("pulling an image", image=image)
            command.start("pull", image)
            await _finish(command)
            return f"tart could not pull {image}: {command.summary}" if command.status else ""
        except (Unavailable, OSError) as error:
            return f"tart could not pull {image}: {error}"
        finally:
            command.disown()


async def _finish(command: Detached) -> None:
    try:
        await asyncio.wait_for(command.wait(), PULL_S)
    except TimeoutError:
        await command.kill()
        raise Unavailable(f"it took over {PULL_S:g} s") from None


def _in_full(image: str) -> str:
    """Return the name by which Tart lists an image."""
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
