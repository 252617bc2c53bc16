"""Which release of the runner GitHub offers, so that orders can name it.

A job costs no call, because an answer is kept for an hour. A runner that fails to register may have
been refused as deprecated, so that has the release read again at once. A machine that has a runner
never waits long for an answer, and does without one.
"""

import asyncio
import math
from dataclasses import dataclass, field, replace

import structlog

from hostler.coordinator.machines.liveness import Reports
from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.work_queue import wait_up_to
from hostler.coordinator.scaling.backoffs import Backoffs
from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.jobs import Job
from hostler.core.model.machines import Machine, Status
from hostler.core.model.scope import Scope
from hostler.core.timer import Timer
from hostler.guest.protocol import PLATFORMS, Download, Report, Signal
from hostler.guest.runner.versions import is_newer

KEEP_S = 3600
RETRY_S = 60
WAIT_S = 2  # how long a machine that has a runner waits to learn of a newer one

log = structlog.get_logger()


@dataclass
class _Release:
    """What is known of one scope's release for one platform."""

    scope: Scope
    platform: str
    download: Download | None = None
    first_seen_at: float = -math.inf  # when this version was first seen
    due_at: float = -math.inf  # when to read it again
    failed: bool = False  # whether the last reading failed
    read: asyncio.Event = field(default_factory=asyncio.Event)  # set when a reading ends
    # By pool, a runner that has failed since the last reading: its version, and when it was issued.
    refusals: dict[str, tuple[str, float]] = field(default_factory=dict)

    def met_by(self, installed: str) -> bool:
        offered = self.download.version if self.download else ""
        return bool(installed) and not is_newer(offered, than=installed)

    def overtakes(self, version: str, issued_at: float) -> bool:
        """Say whether a runner has fallen behind since it was issued.

        If it was behind from the start, its download failed, and so might a replacement's.
        """
        newer = self.download is not None and is_newer(self.download.version, than=version)
        return newer and self.first_seen_at > issued_at


class Releases:
    def __init__(self, ctx: Context, reports: Reports, backoffs: Backoffs) -> None:
        self._ctx = ctx
        self._backoffs = backoffs
        self._reports = reports
        self._known: dict[tuple[Scope, str], _Release] = {}
        ctx.records.watchers.append(self._note)

    def step(self) -> None:
        for release in self._known.values():
            if release.refusals:
                self._start_reading(release)

    async def for_report(self, scope: Scope, report: Report) -> Download | None:
        """Return what a booted machine's orders should name. Raise only if it has no runner."""
        if not report.needs_runner:
            return await self.if_known(scope, report.platform, installed=report.runner_version)
        known = await self.if_known(scope, report.needs_runner)
        return known or await self._ctx.runners.download(scope, report.needs_runner)

    async def if_known(self, scope: Scope, platform: str, installed: str = "") -> Download | None:
        if (release := self._release(scope, platform)) is None:
            return None
        # The token that GHES wants for a download is short-lived.
        needs_token = release.download and release.download.token and not release.met_by(installed)
        due = self._ctx.clock() >= release.due_at
        if not release.failed and (due or needs_token or release.refusals):
            self._start_reading(release)
            await wait_up_to(WAIT_S, release.read)
        elif due:
            self._start_reading(release)
        if release.download and release.met_by(installed):
            return replace(release.download, token="")
        return release.download

    def superseding(self, machine: Machine, timer: Timer) -> str:
        """Return the version of a release that has come out since a waiting runner was issued."""
        runner, report = machine.runner, self._reports.latest(machine)
        if not (runner and report and (release := self._release(runner.scope, report.platform))):
            return ""
        if timer.reached(release.due_at):
            self._start_reading(release)
        if release.download and release.overtakes(report.runner_version, runner.issued_at or 0):
            return release.download.version
        return ""

    def _release(self, scope: Scope, platform: str) -> _Release | None:
        if platform not in PLATFORMS:  # A job can forge its machine's report.
            return None
        if (scope, platform) not in self._known:
            self._known[scope, platform] = _Release(scope, platform)
        return self._known[scope, platform]

    def _note(self, record: Job | Machine) -> None:
        if not (isinstance(record, Machine) and record.status is Status.TERMINATING):
            return
        runner, report = record.runner, self._reports.latest(record)
        if not (runner and report and report.signal is Signal.UD_REG_FAILED):
            return
        if release := self._release(runner.scope, report.platform):
            release.refusals[record.pool] = report.runner_version, runner.issued_at or 0

    def _start_reading(self, release: _Release) -> None:
        key = ("read the runner's release", f"{release.scope} {release.platform}")
        self._ctx.work_queue.ensure(key, self._read, release)

    async def _read(self, release: _Release) -> None:
        refusals, keep_s = dict(release.refusals), KEEP_S
        try:
            found = await self._ctx.runners.download(
                release.scope, release.platform, afresh=bool(refusals)
            )
        except (Unavailable, Refused) as error:
            if not release.failed:
                log.warning("cannot tell which runner is current", why=str(error))
            release.failed = True
            keep_s = RETRY_S if isinstance(error, Unavailable) else KEEP_S
        else:
            if not release.download or release.download.version != found.version:
                release.first_seen_at = self._ctx.clock()
            release.download, release.failed = found, False
        for pool, refused in refusals.items():
            if release.overtakes(*refused):  # The next machine will get a newer runner.
                self._backoffs.forget(pool)
        release.refusals = dict(release.refusals.items() - refusals.items())
        release.due_at = self._ctx.clock() + keep_s
        release.read.set()
        release.read = asyncio.Event()
