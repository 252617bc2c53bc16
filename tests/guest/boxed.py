"""Machines with a root of their own. Each is a sandbox, so root changes nothing of ours."""

import asyncio
import shutil
from dataclasses import replace
from pathlib import Path

from hostler.guest.bundle import render_user_data
from hostler.guest.settings import Settings
from tests.guest.clocks import SteppedClock
from tests.guest.mail.server import TOKEN, Mailbox
from tests.guest.rig import JIT, PRELUDE, WORKER, bundle_of, python39
from tests.support.machines.sandbox import Sandbox

MARKS = "/var/tmp"


def prepare_image(sandbox, listener="listen; job", worker=WORKER, folder="/opt/runner"):
    """An image that has a scripted runner, and all that one needs."""
    sandbox.env["MARKS"] = MARKS
    sandbox.add_program("ldconfig", "echo libicuuc.so.72 libatomic.so.1")
    for name in ("git", "jq", "unzip", "xz", "zstd"):
        if name == "git" or not shutil.which(name, path="/usr/bin"):
            sandbox.add_program(name)
    sandbox.write(f"{folder}/bin/Runner.Listener", PRELUDE + listener, 0o755)
    sandbox.write(f"{folder}/bin/Runner.Worker", PRELUDE + worker, 0o755)


def share_python39(sandbox):
    if not python39().startswith("/usr/"):
        sandbox.share(Path(python39()).parents[1])


def mark(sandbox, name):
    """Return what a scripted program left under this name, or None."""
    path = sandbox.path(f"{MARKS}/{name}")
    return path.read_text().strip() if path.exists() else None


class Box:
    def __init__(self, folder):
        self.sandbox, self.mailbox = Sandbox(folder), Mailbox()
        self.clock = None
        self.settings = Settings(
            bundle_sha256="",
            home="/var/lib/hostler",
            instance_id="vm-1",
            mailbox_url=self.mailbox.url,
            mailbox_token=TOKEN,
            own_root=True,
            runner_dir="/opt/runner",
            end="poweroff",
        )
        prepare_image(self.sandbox, worker="true")

    def change(self, **settings):
        self.settings = replace(self.settings, **settings)

    def stop_clock(self):
        file = f"{MARKS}/clock"
        self.clock = SteppedClock(self.sandbox.path(file), seen_as=file)
        return self.clock

    def user_data(self, order=JIT, **profile):
        self.mailbox.bundle, sha256 = bundle_of(self.clock, **profile)
        self.mailbox.order(runner=order)
        return render_user_data(replace(self.settings, bundle_sha256=sha256))

    async def run(self, order=JIT, **profile):
        """Boot, wait for the machine's end, and return the last report."""
        async with self.sandbox, asyncio.timeout(30):
            await self.sandbox.run_user_data(self.user_data(order, **profile))
            powered_off = [["-f"]] if self.settings.end else []
            assert self.calls("poweroff") == powered_off, self.sandbox.output
        return max(self.mailbox.reports, key=lambda each: each.seq, default=None)

    def calls(self, program):
        return [call[1:] for call in self.sandbox.calls if call[0] == program]

    def is_release(self, text):
        self.sandbox.write("/run/sandbox/os-release", text)
        self.sandbox.share(self.sandbox.path("/run/sandbox/os-release"), "/etc/os-release")

    def lacks(self, *programs):
        for each in programs:
            self.sandbox.remove_program(each)
