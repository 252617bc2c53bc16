"""Keeping the machine's runner current, since GitHub refuses one that is a month out of date."""

import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Optional

from hostler.guest.logs import log, scrub
from hostler.guest.machine import Machine
from hostler.guest.protocol import Download
from hostler.guest.provisioning.account import Account
from hostler.guest.provisioning.environment import platform
from hostler.guest.runner.installed import has_runner, take_shared, version_in, would_gain
from hostler.guest.steps import Steps, failure

_INSTALLER = (
    "import sys; sys.path[0] = sys.argv[1]; from hostler.guest.runner.installer import main; main()"
)


class Updater:
    def __init__(self, machine: Machine, steps: Steps, user: Optional[Account]) -> None:
        self._machine = machine
        self._steps = steps
        self._folder = steps.folder
        self._user = user

    def facts(self) -> dict[str, str]:
        """Return the fields of a report that describe the installed runner."""
        return {
            "platform": platform(),
            "needs_runner": "" if has_runner(self._folder) else platform(),
            "runner_version": version_in(self._folder),
        }

    def take_hosts_runner(self) -> None:
        """Take the host's runner before any job. Then `update` usually has nothing to do."""
        before = self.facts()
        try:
            take_shared(self._machine.settings.download_cache, platform(), self._folder)
        except OSError as error:
            log(f"could not take the host's runner: {error}")
        if self._user and self.facts() != before:
            self._user.take(self._folder)

    def update(self, download: Optional[Download]) -> None:
        """Install `download` if it is newer. Fail only if the machine is left with no runner."""
        if download and not download.suits(platform()):
            download = None
        if would_gain(self._folder, download.version if download else ""):
            self._install(download)
        facts, reporter = self.facts(), self._machine.reporter
        if any(getattr(reporter.report, name) != value for name, value in facts.items()):
            reporter.update(**facts)

    def _install(self, download: Optional[Download]) -> None:
        """Run the installer as a process, so that it can be killed and its memory is given back."""
        machine, settings = self._machine, self._machine.settings
        mailbox = [settings.mailbox_url, settings.mailbox_token]
        mailbox += [settings.mailbox_socket, settings.mailbox_cert]
        task = {
            "folder": str(self._folder),
            "user": self._user.name if self._user else "",
            "download": asdict(download) if download else None,
            "platform": platform(),
            "mailbox": None if settings.ec2 else mailbox,
            "cache": settings.download_cache,
            "spare_s": self._spare_s(),
        }
        argv = [sys.executable, "-s", "-c", _INSTALLER, str(Path(__file__).parents[3])]
        command = self._steps.system_command(argv, {"HOSTLER_INSTALL": json.dumps(task)})
        if self._steps.run("the download", command):
            problem = f"could not download the runner: {machine.runner.last_words()}"
            if not has_runner(self._folder):
                raise failure(problem)
            log(f"{scrub(problem, machine.secrets)}; {version_in(self._folder)} is used instead")

    def _spare_s(self) -> float:
        """Return how long the host, and then GitHub, may take over an optional download."""
        profile = self._machine.profile
        again_s = profile.register_again_s / 3 if self._machine.runner.progress.jobs else math.inf
        return min(profile.boot_timeout_s / 2, again_s)
