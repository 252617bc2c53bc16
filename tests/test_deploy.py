"""The service files. Neither manager runs here: systemd checks its units, and sh runs launchd's."""

import configparser
import json
import os
import plistlib
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostler import config
from hostler.cli import main
from tests.support.programs import require

ROOT = Path(__file__).parents[1]
UNITS = sorted((ROOT / "deploy").glob("*.service"))
PLIST = plistlib.loads((ROOT / "deploy/hostler.agent.plist").read_bytes())
each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)


def service(unit):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(unit)
    return parser["Service"]


@pytest.mark.system
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for unit in UNITS:  # it wants the program to exist
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("=/usr/local/bin/hostler", "=/bin/true")
        )
    argv = [require("systemd-analyze"), "verify", *(tmp_path / unit.name for unit in UNITS)]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    assert "hostler" not in result.stderr  # an unknown key or a bad value is only a warning


@each_unit
def test_a_stop_takes_nothing_from_running_machines(unit):
    keys = service(unit)
    assert (keys["KillMode"], keys["OOMPolicy"]) == ("process", "continue")
    harmful = ["PrivateTmp", "RuntimeDirectory", "RemoveIPC", "DynamicUser", "SendSIGKILL"]
    assert [key for key in harmful if key in keys] == []


@each_unit
def test_a_bad_file_makes_the_units_command_exit_for_good(unit, tmp_path):
    _, *arguments, _ = shlex.split(service(unit)["ExecStart"])
    (tmp_path / "bad.toml").write_text("[agent")
    result = CliRunner().invoke(main, [*arguments, str(tmp_path / "bad.toml")])
    assert "is not valid TOML" in result.stderr
    assert str(result.exit_code) in service(unit)["RestartPreventExitStatus"].split()


def test_the_example_host_keeps_its_state_where_the_unit_makes_room():
    folder = service(ROOT / "deploy/hostler-agent.service")["StateDirectory"]
    assert config.load_host(ROOT / "examples/host.toml", {}).state_dir == Path("/var/lib", folder)


def test_launchd_runs_the_agent_in_the_login_and_spares_its_machines():
    assert (PLIST["LimitLoadToSessionType"], PLIST["AbandonProcessGroup"]) == ("Aqua", True)
    assert "/opt/homebrew/bin" in PLIST["EnvironmentVariables"]["PATH"].split(":")


def launch(home, agent):
    """Run the plist's command over an agent that is this script. Return its exit and its log."""
    program, log = home / ".local/bin/hostler", home / "Library/Logs/hostler-agent.log"
    for path in (program, log):
        path.parent.mkdir(parents=True)
    program.write_text(f"#!/bin/sh\n{agent}\n")
    program.chmod(0o755)
    environ = {"HOME": os.fspath(home), **PLIST["EnvironmentVariables"]}
    result = subprocess.run(PLIST["ProgramArguments"], env=environ, timeout=30)
    return result.returncode, log.read_text()


@pytest.mark.parametrize(
    ("ending", "restarted"), [("exit 2", False), ("exit 1", True), ("kill -9 $$", True)]
)
def test_launchd_restarts_only_an_agent_that_may_recover(tmp_path, ending, restarted):
    home = tmp_path / "Jo Smith"
    code, log = launch(home, f'printf "%s|" "$@" >&2; {ending}')
    assert log.startswith(f"agent|run|--config|{home}/.config/hostler/host.toml|")
    assert PLIST["KeepAlive"] == {"SuccessfulExit": False}
    assert (code != 0) is restarted


def test_launchds_stop_reaches_the_agent(tmp_path):
    agent = "trap 'echo stopped; exit' TERM; kill $PPID; for _ in $(seq 200); do sleep 0.05; done"
    assert launch(tmp_path, agent) == (0, "stopped\n")


def test_the_image_copies_only_what_exists_and_runs_our_commands_as_a_user():
    text = (ROOT / "Dockerfile").read_text()
    copied = {
        name for names in re.findall(r"^COPY (\w.*) \S+$", text, re.M) for name in names.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    assert re.search(r"^USER [1-9]", text, re.M)
    commands = [json.loads(words)[-1] for words in re.findall(r"CMD (\[.*\])", text)]
    assert commands == ["health", "serve"]
    assert set(commands) <= main.commands.keys()
