"""The job-started hook, run by a shell that stands in for the runner's worker."""

import json
import os
import subprocess

import pytest

from hostler.guest.runner.job_guard import HOOK, install

# The worker ends its hook when it is told to shut down.
WORKER = """trap 'echo shut down; kill -KILL 0' TERM; bash -e -o pipefail "$0" & wait $!"""
PRIVATE, PUBLIC = ({"repository": {"private": each}} for each in (True, False))


@pytest.fixture
def start_job(tmp_path):
    def start(event, theirs="", run_id="7", claim_label=""):
        env = install(tmp_path, {HOOK: theirs}, private_only=True, claim_label=claim_label)
        (tmp_path / "event.json").write_text(json.dumps(event))
        env |= {"GITHUB_EVENT_PATH": str(tmp_path / "event.json"), "GITHUB_RUN_ID": run_id}
        done = subprocess.run(
            ["bash", "-c", WORKER, env[HOOK]],
            env={**env, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            start_new_session=True,
            check=False,
        )
        return done.returncode, done.stdout

    return start


@pytest.mark.parametrize("event", [PRIVATE, {}, {**PRIVATE, "forkee": {"private": False}}])
def test_a_job_passes_unless_its_own_repository_is_public(start_job, event):
    assert start_job(event) == (0, "")


@pytest.mark.parametrize(
    ("name", "program", "arguments"),
    [("own.js", "externals/node20/bin/node", "{}"), ("own.ps1", "pwsh", "-command . '{}'")],
)
def test_a_hook_in_another_language_runs_after_the_checks(
    start_job, tmp_path, name, program, arguments
):
    (tmp_path / program).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / program).write_text('#!/bin/sh\necho "$*"\n')
    (tmp_path / program).chmod(0o755)
    theirs = str(tmp_path / name)
    assert start_job(PRIVATE, theirs, claim_label="7") == (0, arguments.format(theirs) + "\n")
    for refused in (start_job(PUBLIC, theirs), start_job(PRIVATE, theirs, "8", claim_label="7")):
        assert refused[1].endswith("shut down\n")
        assert name not in refused[1]


def test_a_hook_fails_its_job_where_it_would_under_the_runner(start_job, tmp_path):
    (tmp_path / "own.sh").write_text("false | true\n")
    assert start_job(PRIVATE, str(tmp_path / "own.sh")) == (1, "")
    code, output = start_job(PRIVATE, "/own.py")
    assert (code, "must name a .sh, .ps1 or .js file" in output) == (1, True)


def test_an_empty_setting_in_the_runners_env_file_does_not_turn_it_off(tmp_path):
    (tmp_path / ".env").write_text(f"{HOOK}=\n")
    env = install(tmp_path, {}, private_only=True, claim_label="")
    assert (tmp_path / ".env").read_text().splitlines()[-1] == f"{HOOK}={env[HOOK]}"


def test_a_public_pools_unused_machine_gets_no_hook(tmp_path):
    assert install(tmp_path, {}, private_only=False, claim_label="") == {}
