"""The runner that a host keeps for its machines, so that each release is downloaded once.

    PLATFORM              a link to the newest release for that platform
    release-X/            one release: `release.json` and the archive
    release-X/files/      the same unpacked, where machines can read the host's files

Only what a coordinator's orders name is downloaded. A release is replaced only once the next is
whole, so a failed download leaves the last good one. Running machines have links into a replaced
release, so it stays until all that might have seen it have ended.
"""

import asyncio
import contextlib
import hashlib
import math
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import structlog

from hostler.agent.daemon import fetcher
from hostler.agent.files import remove_tree
from hostler.agent.tasks import cancel
from hostler.core.backoff import Exponential
from hostler.core.model.errors import Unavailable
from hostler.core.model.settings import Network
from hostler.guest.logs import scrub
from hostler.guest.protocol import MAX_DETAIL_CHARS, PLATFORMS, Download, HostRunner
from hostler.guest.runner.versions import is_newer

FETCH_S = 3600  # A last resort: the fetcher's own time limits are shorter.
RETRY = Exponential(first_s=10, longest_s=600)

_RECORD = "release.json"

log = structlog.get_logger()


class _Record(msgspec.Struct, frozen=True):
    version: str
    sha256: str
    fingerprint: str


@dataclass(frozen=True)
class _Release:
    folder: Path
    record: _Record

    def covers(self, download: Download) -> bool:
        record = self.record
        return record.sha256 == download.sha256 or is_newer(record.version, than=download.version)


@dataclass
class _Attempts:
    """The tries at one platform's download since it last worked."""

    task: asyncio.Task[None] | None = None
    sha256: str = ""
    problem: str = ""
    failures: int = 0
    retry_at: float = -math.inf

    @property
    def running(self) -> bool:
        return self.task is not None and not self.task.done()


class RunnerCache:
    def __init__(self, folder: Path, network: Network, *, unpack: bool = False) -> None:
        self._folder = folder
        self._route = fetcher.Route.of(network)
        self._unpack = unpack
        self._newest: dict[str, _Release] = {}  # by platform
        self._attempts: dict[str, _Attempts] = {}  # by platform
        self._machines: set[str] = set()
        # The folder of each replaced release, and the machines that may still be using it.
        self._replaced: dict[Path, set[str]] = {}
        self._untidy = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the cache current. Admit an earlier agent's machines before entering this."""
        self._newest, leftovers = await asyncio.to_thread(_load, self._folder)
        for folder in leftovers:
            self._discard(folder)
        tidying = asyncio.create_task(self._keep_tidy())
        try:
            yield
        finally:
            await cancel([tidying, *(each.task for each in self._attempts.values() if each.task)])

    def admit(self, instance_id: str) -> None:
        self._machines.add(instance_id)

    def dismiss(self, instance_id: str) -> None:
        for machines in (self._machines, *self._replaced.values()):
            machines.discard(instance_id)
        self._untidy.set()

    async def offer(self, platform: str, named: Download | None, wait_s: float) -> HostRunner:
        """Download `named` unless the host has it or a newer one, and say what the host has."""
        attempts = _Attempts()
        if named and named.platform in PLATFORMS and not self._has(named):
            attempts = self._attempt(named)
            # After a failure, the retries go on in the background, and no job waits for them.
            if attempts.task and not attempts.problem:
                await asyncio.wait([attempts.task], timeout=wait_s)
        newest = self._newest.get(platform)
        return HostRunner(
            sha256=newest.record.sha256 if newest else "",
            version=newest.record.version if newest else "",
            pending=attempts.running and not attempts.problem,
            problem=attempts.problem,
        )

    def archive(self, sha256: str) -> Path | None:
        held = (each for each in self._newest.values() if each.record.sha256 == sha256)
        return next((each.folder / fetcher.ARCHIVE for each in held), None)

    def _has(self, download: Download) -> bool:
        newest = self._newest.get(download.platform)
        return newest is not None and newest.covers(download)

    def _attempt(self, download: Download) -> _Attempts:
        attempts = self._attempts.get(download.platform)
        if attempts is None or (attempts.sha256 != download.sha256 and not attempts.running):
            attempts = self._attempts[download.platform] = _Attempts(sha256=download.sha256)
        if not attempts.running and asyncio.get_running_loop().time() >= attempts.retry_at:
            attempts.task = asyncio.create_task(self._download(download, attempts))
        return attempts

    async def _download(self, download: Download, attempts: _Attempts) -> None:
        facts = {"version": download.version, "platform": download.platform}
        log.info("downloading the runner", **facts)
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="release-", dir=self._folder))
            await self._fetch(download, folder)
            release = await asyncio.to_thread(_publish, download, folder)
        except (Unavailable, OSError) as error:
            attempts.problem = str(error) or f"it took more than {FETCH_S} s"
            attempts.failures += 1
            attempts.retry_at = asyncio.get_running_loop().time() + RETRY.delay_s(attempts.failures)
            mend = "check this host's network.proxy and network.ca_file, and its free disk space"
            log.warning("could not download the runner", **facts, why=attempts.problem, mend=mend)
            if folder:
                self._discard(folder, unseen=True)
            return
        if earlier := self._newest.get(download.platform):
            self._discard(earlier.folder)
        self._newest[download.platform] = release
        attempts.problem = ""
        del self._attempts[download.platform]

    async def _fetch(self, download: Download, folder: Path) -> None:
        task = fetcher.Task(download, self._route, str(folder), self._unpack)
        # The proxy variables are part of the route already, and urllib would read them again.
        env = {
            name: value for name, value in os.environ.items() if not re.search("(?i)_proxy$", name)
        }
        argv, pipe = (sys.executable, "-P", "-m", fetcher.__name__), asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stderr=pipe, env=env)
        try:
            async with asyncio.timeout(FETCH_S):
                _, output = await child.communicate(msgspec.json.encode(task))
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            words = output.decode(errors="replace").strip().rpartition("\n")[2]
            words = scrub(words, (self._route.proxy, download.token))[:MAX_DETAIL_CHARS]
            raise Unavailable(words or f"the download exited with code {child.returncode}")

    def _discard(self, folder: Path, *, unseen: bool = False) -> None:
        self._replaced[folder] = set() if unseen else set(self._machines)
        self._untidy.set()

    async def _keep_tidy(self) -> None:
        while True:
            await self._untidy.wait()
            self._untidy.clear()
            try:
                await self._drop_damaged()
                for folder in [each for each, users in self._replaced.items() if not users]:
                    await asyncio.to_thread(remove_tree, folder)
                    del self._replaced[folder]
            except OSError as error:
                log.warning("could not remove an old runner", error=str(error))

    async def _drop_damaged(self) -> None:
        """Drop damaged releases. A job of the process driver can write to their files."""
        for platform, release in list(self._newest.items()):
            whole = await asyncio.to_thread(_is_whole, release)
            if not whole and self._newest[platform] is release:
                log.warning("the host's runner was changed, so it will be downloaded again")
                del self._newest[platform]
                self._discard(release.folder)
                (self._folder / platform).unlink(missing_ok=True)


def _publish(download: Download, folder: Path) -> _Release:
    record = _Record(download.version, download.sha256, _fingerprint(folder))
    (folder / _RECORD).write_bytes(msgspec.json.encode(record))
    (link := folder / "link").symlink_to(folder.name)
    link.replace(folder.parent / download.platform)
    return _Release(folder, record)


def _load(cache: Path) -> tuple[dict[str, _Release], list[Path]]:
    """Return the newest whole release of each platform, and every other folder."""
    with contextlib.suppress(OSError):  # An agent must start on a full disk, to clear it.
        cache.mkdir(exist_ok=True)
        cache.chmod(0o755)
    newest = {}
    for platform in PLATFORMS:
        if release := _read(cache / platform):
            newest[platform] = release
        else:
            (cache / platform).unlink(missing_ok=True)
    kept = {release.folder for release in newest.values()}
    return newest, [folder for folder in cache.glob("release-*") if folder not in kept]


def _read(link: Path) -> _Release | None:
    try:
        folder = link.parent / link.readlink()
        record = msgspec.json.decode((folder / _RECORD).read_bytes(), type=_Record)
    except (OSError, msgspec.DecodeError):
        return None
    return release if _is_whole(release := _Release(folder, record)) else None


def _is_whole(release: _Release) -> bool:
    try:
        return _fingerprint(release.folder) == release.record.fingerprint
    except OSError:
        return False


def _fingerprint(folder: Path) -> str:
    return hashlib.sha256(ascii(sorted(_statuses(str(folder)))).encode()).hexdigest()


def _statuses(root: str, below: str = "") -> Iterator[tuple[str, int, int, int]]:
    with os.scandir(f"{root}/{below}") as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _statuses(root, f"{below}{entry.name}/")
            elif (name := below + entry.name) != _RECORD:
                status = entry.stat(follow_symlinks=False)
                yield name, status.st_mode, status.st_size, status.st_mtime_ns
