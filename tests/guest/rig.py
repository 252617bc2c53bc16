"""One machine, booted from its real user data in a folder and a session of its own."""

import functools
import hashlib
import os
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from hostler.guest.bundle import build_bundle, bytecode, render_user_data
from hostler.guest.importer import BYTECODE
from hostler.guest.protocol import RunnerOrder
from hostler.guest.settings import Profile, Settings
from tests.guest.mail.server import TOKEN, Mailbox
from tests.support.programs import require
from tests.support.waiting import until_sync

JIT = RunnerOrder("r1", jit_config="jit-config-77c1")
PROFILE = Profile(
    boot_timeout_s=100, job_timeout_s=100, heartbeat_s=0.2, watchdog_s=0.1, report_grace_s=2
)

# What a scripted program can say. Marks are files through which it and the test signal each other.
PRELUDE = """#!/bin/bash
mark() { echo "${2-}" >"$MARKS/.$1" && mv "$MARKS/.$1" "$MARKS/$1"; }
await() { until [ -e "$MARKS/$1" ]; do sleep 0.03; done; }
say() { echo "2026-01-01 00:00:00Z: $1"; }
listen() { mark listener $$; say "Listening for Jobs"; }
job() { say "Running job: build"; bin/Runner.Worker & wait $!; }
"""
WORKER = "mark worker $$; await finish; mark finished"


@functools.cache
def python39():
    """The interpreter itself: a version manager's shim would not work in a machine."""
    argv = [require("python3.9", "--version"), "-c", "import sys; print(sys.executable)"]
    return subprocess.check_output(argv, text=True).strip()


def bundle_of(clock=None, **changes):
    profile = replace(PROFILE, **changes)
    bundle = clock.put_in(build_bundle(profile), profile) if clock else build_bundle(profile)
    return bundle, hashlib.sha256(bundle).hexdigest()


class Rig:
    def __init__(self, folder, python):
        self.mailbox = Mailbox()
        self.marks = folder / "marks"
        self.marks.mkdir()
        self.user_data = folder / "user-data"
        self.process = self.clock = None
        self.bytecode = bytecode()
        self.settings = Settings(
            bundle_sha256="",
            home="",
            instance_id="i-1",
            mailbox_url=self.mailbox.url,
            mailbox_token=TOKEN,
            python=python,
        )
        self.move_to(folder / "machine")
        self.settings = replace(self.settings, end="processes")
        # PYTHONPATH carries the guard that keeps the machine on loopback.
        self.env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
        self.env["MARKS"] = str(self.marks)

    def move_to(self, home):
        self.home, self.runner_dir, self.log = home, home / "runner", home / "guest.log"
        paths = {"home": home, "runner_dir": self.runner_dir, "log_file": self.log}
        self.change(**{name: str(path) for name, path in paths.items()})

    def change(self, **settings):
        self.settings = replace(self.settings, **settings)

    def script(self, name, body):
        path = self.runner_dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + body + "\n")
        path.chmod(0o755)

    def listener(self, body="listen; await start; job", worker=WORKER):
        self.script("bin/Runner.Listener", body)
        self.script("bin/Runner.Worker", worker)

    def boot(self, *, served=None, leads_group=True, **profile):
        bundle, sha256 = bundle_of(self.clock, **profile)
        self.mailbox.bundle = served or bundle
        self.change(bundle_sha256=sha256)
        self.user_data.write_text(render_user_data(self.settings))
        if self.home.is_dir():  # as the process driver does; Python 3.9 passes it over
            (self.home / BYTECODE).write_bytes(self.bytecode)
        argv = [shutil.which("bash"), str(self.user_data)]
        if not leads_group:
            argv[1:] = ["-c", f"sleep 100 & echo $! >$MARKS/bystander; {shlex.join(argv)}; exit"]
        self.process = subprocess.Popen(argv, env=self.env, start_new_session=True, umask=0o077)

    def run(self, order=JIT, **profile):
        """Boot, with a runner already ordered."""
        self.mailbox.order(runner=order)
        self.boot(**profile)

    def run_job(self, **profile):
        """Boot, and return once the worker of the default listener is at work."""
        self.listener()
        self.mark("start")
        self.run(**profile)
        self.marked("worker")
        self.reported(busy=True)

    def reported(self, **fields):
        def found():
            return [each for each in self.mailbox.reports if replace(each, **fields) == each]

        return until_sync(found)[0]

    def heartbeats(self, count=2):
        """Wait for more reports, and return the last."""
        wanted = len(self.mailbox.reports) + count
        until_sync(lambda: len(self.mailbox.reports) >= wanted)
        return self.mailbox.reports[-1]

    def logged(self, text):
        until_sync(lambda: self.log.exists() and text in self.log.read_text())

    def mark(self, name):
        (self.marks / name).touch()

    def has_mark(self, name):
        return (self.marks / name).exists()

    def marked(self, name):
        until_sync(lambda: self.has_mark(name))
        return (self.marks / name).read_text().strip()

    def marked_process(self, name):
        return psutil.Process(int(self.marked(name)))

    @property
    def watchdog(self):
        return psutil.Process(self.process.pid)

    @property
    def guest(self):
        own = self.watchdog.cmdline()
        (guest,) = [each for each in self.watchdog.children() if each.cmdline() == own]
        return guest

    def processes(self):
        """Every living process that the machine started, wherever it went."""
        found = []
        for each in psutil.process_iter():
            with suppress(psutil.Error):
                if each.environ().get("MARKS") == str(self.marks):
                    each.info = each.as_dict(["cmdline", "environ"])  # a short one may soon go
                    found.append(each)
        return found

    def ended(self):
        """Wait for the end, check that nothing is left, and return the last report."""
        self.process.wait(60)
        until_sync(lambda: not self.processes())
        assert not Path(self.home).exists()
        # A killed guest's last request may be overtaken by its watchdog's first.
        by_seq = {each.seq: each for each in self.mailbox.reports}
        assert len(by_seq) == len(self.mailbox.reports), "a seq was used twice"
        return by_seq[max(by_seq)]

    def close(self):
        while left := self.processes():
            for each in left:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        if self.process:
            self.process.wait()
        self.mailbox.close()
