"""Clocks for the guest, on which time passes only as the test says."""

import io
import json
import zipfile
from dataclasses import asdict

from tests.support.virtual import EPOCH
from tests.support.waiting import until_sync

_MAIN = """\
from pathlib import Path

from hostler.guest.clock import Clock
from hostler.guest.main import main

class Stepped(Clock):
    def monotonic(self):
        return float(Path({file!r}).read_text())

PROFILE = {profile!r}
main(PROFILE, Stepped())
"""


class VirtualClock:
    """For parts of the guest in the test's own thread: where they would wait, it moves instead."""

    def __init__(self, unix_time=EPOCH):
        self.now, self.epoch = 0.0, unix_time

    def monotonic(self):
        return self.now

    def unix_time(self):
        return self.epoch + self.now

    def sleep(self, pause_s):
        self.now += pause_s

    def wait_for(self, _, done, timeout_s):
        if not done():
            self.sleep(timeout_s)
        return done()


class SteppedClock:
    """For a whole machine. The guest and its watchdog read it from a file, and it stands still.

    Their polls and heartbeats go on, but no deadline comes nearer until the test steps the clock.
    """

    def __init__(self, file, seen_as=None):
        self._file, self._seen_as = file, seen_as or file
        self.now = 0.0
        self.step(1000)

    def step(self, seconds):
        self.now += seconds
        written = self._file.with_suffix(".next")
        written.write_text(str(self.now))
        written.replace(self._file)

    def step_until(self, condition, by_s):
        """For a wait whose start the test cannot see. Return how far the clock has moved."""
        began = self.now
        until_sync(lambda: condition() or self.step(by_s))
        return self.now - began

    def put_in(self, bundle, profile):
        """Return the bundle with an entry point that gives the guest this clock."""
        main = _MAIN.format(file=str(self._seen_as), profile=json.dumps(asdict(profile)))
        changed = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(bundle)) as old, zipfile.ZipFile(changed, "w") as new:
            for entry in old.infolist():
                new.writestr(entry, main if entry.filename == "__main__.py" else old.read(entry))
        return changed.getvalue()
