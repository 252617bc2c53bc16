import io
import os
import stat
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from hostler.guest import start
from hostler.guest.bundle import build_bundle, joinable, render_user_data
from hostler.guest.protocol import Ending, Signal
from hostler.guest.settings import Settings
from tests.guest.clocks import VirtualClock
from tests.guest.mail.server import TOKEN
from tests.guest.rig import JIT, PROFILE
from tests.support.waiting import until_sync

SETTINGS = Settings(
    "0" * 64,
    "/machine",
    runner_dir="/runner",
    mailbox_url="http://127.0.0.1:9",
    mailbox_token="token",
)


def test_a_bundle_depends_on_nothing_but_its_profile():
    bundle = build_bundle(replace(PROFILE, env={"A": "1", "B": "2"}))
    assert bundle == build_bundle(replace(PROFILE, env={"B": "2", "A": "1"}))
    assert bundle != build_bundle(PROFILE)
    assert {each.date_time[0] for each in zipfile.ZipFile(io.BytesIO(bundle)).infolist()} == {1980}


def test_a_module_in_the_user_data_loses_only_its_docstrings_comments_and_imports_of_ours():
    ours = "from hostler.guest.clock import (\n    Clock,\n)\n"
    kept = 'TEXT = """\n# a\nfrom hostler.b import c\n"""\nclass Empty:\n    """Its body."""\n'
    assert joinable(f'"""Two\nlines."""\n{ours}{kept}') == kept
    assert joinable('# Above.\nA = "é#"  # Beside.\n') == '\nA = "é#"  \n'


def test_user_data_is_small_and_passes_shellcheck():
    user_data = render_user_data(SETTINGS)
    assert len(user_data.encode()) < 8000
    shellcheck = Path(sys.executable).with_name("shellcheck")
    subprocess.run([shellcheck, "-"], input=user_data, text=True, check=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [("home", ""), ("home", "//"), ("log_file", "log"), ("end", "fire"), ("mailbox_url", "ftp://")],
)
def test_settings_that_cannot_work_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name.removesuffix("_url")):
        render_user_data(replace(SETTINGS, **{name: value}))


def test_paths_may_hold_anything(rig, tmp_path, each_python):
    rig.move_to(tmp_path / "a b'c\"d\ne$(mkdir x)`y`\\@PYTHON@%s*é\n")
    rig.listener('listen; mark folder "$PWD"; job', worker="true")
    rig.run(pre_runner_script="true")
    assert rig.ended().ending == Ending.JOB_DONE
    assert rig.marked("folder") == str(rig.runner_dir)


def test_the_bootstrap_needs_nothing_on_the_path_and_knows_the_users_home(rig, tmp_path):
    rig.env.update(PATH=str(tmp_path / "nothing"), HOME=str(tmp_path))
    rig.change(runner_dir="~/actions-runner")
    rig.boot(pre_runner_script="#!/bin/sh\n: >here")
    rig.reported(signal=Signal.UD_OK)
    assert (tmp_path / "actions-runner/here").exists()


def test_the_bootstrap_waits_for_a_mailbox_that_is_away(rig):
    rig.mailbox.go_away()
    rig.boot()
    until_sync(lambda: len(rig.mailbox.server.requests) >= 3)
    rig.mailbox.away = False
    assert rig.reported(signal=Signal.UD_OK).seq > 0


def test_fetching_gives_up_on_a_mailbox_that_stays_away(rig):
    rig.mailbox.go_away()
    clock = VirtualClock()
    with pytest.raises(SystemExit, match="mailbox is away"):
        start.fetch(lambda: start.from_agent(rig.mailbox.url, TOKEN), "", clock)
    assert 120 < clock.now <= 122


def test_a_bundle_with_the_wrong_checksum_is_never_run(rig):
    rig.boot(served=build_bundle(replace(PROFILE, heartbeat_s=1)))
    assert rig.process.wait(60) != 0
    assert "SHA-256 is wrong" in rig.log.read_text()
    assert not rig.mailbox.reports


def test_a_refusal_is_logged_without_the_token(rig):
    rig.change(mailbox_token="stale-token")
    rig.boot()
    assert rig.process.wait(60) != 0
    assert "answered 401" in rig.log.read_text()
    assert "stale-token" not in rig.log.read_text()


def test_a_missing_python_is_logged(rig):
    rig.change(python="python-that-is-missing")
    rig.boot()
    assert rig.process.wait(60) != 0
    assert "python-that-is-missing" in rig.log.read_text()


def test_secrets_stay_private_and_jobs_get_the_usual_umask(rig):
    rig.listener('unset ACTIONS_RUNNER_INPUT_JITCONFIG; mark umask "$(umask)"; listen; job')
    rig.run()
    environment = rig.marked_process("worker").environ()
    exposed = repr(
        [environment, [each.info["cmdline"] for each in rig.processes()], rig.log.read_text()]
    )
    assert TOKEN not in exposed
    assert JIT.jit_config not in exposed
    assert rig.marked("umask") == "0022"
    assert environment.get("RUNNER_ALLOW_RUNASROOT") == ("1" if os.geteuid() == 0 else None)
    for path in (rig.home, rig.runner_dir, rig.log, rig.home / "settings.json"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
