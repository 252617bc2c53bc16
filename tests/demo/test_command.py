"""`hostler demo`, as somebody at a terminal meets it."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.waiting import until_sync

pytestmark = pytest.mark.system


@contextmanager
def demo(folder, *options):
    """Yield the process, and press Ctrl-C on the way out. It writes to `folder`/out."""
    command = [sys.executable, "-m", "hostler", "demo", *options]
    env = dict(os.environ, TMPDIR=str(folder))
    with (
        (folder / "out").open("w") as out,
        subprocess.Popen(command, env=env, stdout=out, stderr=out) as process,
    ):
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def test_the_command_that_keep_suggests_needs_nothing_on_the_path(tmp_path):
    with demo(tmp_path, "--jobs", "1", "--keep") as process:
        hint = until_sync(lambda: (tmp_path / "out").read_text().partition("Try: ")[2], timeout=60)
        env = dict(os.environ, PATH=str(tmp_path))
        status = subprocess.run(["/bin/sh", "-c", hint], env=env, capture_output=True, text=True)
    assert "on-demand" in status.stdout, status.stderr
    assert process.returncode == 0


def test_an_interrupted_demo_says_so_and_shows_no_log(tmp_path):
    with demo(tmp_path, "--jobs", "100") as process:
        until_sync(lambda: any("job queued" in p.read_text() for p in tmp_path.glob("*/serve.log")))
    out = (tmp_path / "out").read_text()
    assert (process.returncode, "Interrupted" in out, "[info" in out) == (1, True, False)
    assert "Machines left:      0" in out
