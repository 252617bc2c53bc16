"""`hostler replay`, in-process, with the real engine."""

import asyncio
import json
import os
import pty
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.cli.replay import report
from hostler.demo.github import GitHub
from tests.support.github.past import ran

# Two jobs at once, and one an hour later. With a boot of 6 minutes, hours come out round.
TRACE = """\
labels,queued_at,duration_s
linux,2026-04-22T10:00:00Z,1800
linux,2026-04-22T10:00:00Z,1800
linux,2026-04-22T11:00:00Z,3600
"""
POOL = '[[pools]]\nname = "linux"\nlabels = ["linux"]\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("GITHUB_TOKEN", "GH_TOKEN", "GITHUB_SERVER_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GH_HOST", "http://127.0.0.1:9")
    Path("t.csv").write_text(TRACE)


def replay(words, **options):
    return CliRunner().invoke(
        main, ["replay", *shlex.split(words)], catch_exceptions=False, **options
    )


def document(words, **options):
    result = replay(f"{words} --json", **options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_trace_is_priced_with_no_configuration():
    output = lines(replay("t.csv --boot 6m --price 2"))
    assert output[0] == "3 jobs in 1h from 2026-04-22 10:00 UTC, simulated with a 360 s boot"
    assert "POOL JOBS MEAN WAIT MEDIAN P95 HOURS IDLE COST" in output
    assert "linux 3 360.0s 360.0s 360.0s 2.30 0.00 4.60" in output
    assert list(Path().iterdir()) == [Path("t.csv")]


def test_the_pools_are_the_files_which_needs_no_github_and_no_secrets():
    Path("hostler.toml").write_text(f"{POOL}max = 1\nagents.hourly_price = 10")
    found = document("- --boot 6m", input=TRACE)
    # One machine at a time: the jobs start at 10:06, 10:42 and 11:18.
    assert {key: found[key] for key in found if key.endswith("wait_s")} == {
        "mean_wait_s": 1320,
        "median_wait_s": 1080,
        "p95_wait_s": 2520,
        "target_wait_s": None,
    }
    assert (found["jobs"], found["job_hours"], found["config"]) == (3, 2, "hostler.toml")
    assert (found["machine_hours"], found["cost"]) == pytest.approx((2.3, 23))
    assert document("t.csv --boot 6m --price 1")["cost"] == pytest.approx(2.3)


def test_unmatched_jobs_are_counted_apart_and_their_labels_stay_text():
    Path("hostler.toml").write_text(POOL)
    Path("more.csv").write_text(
        "labels,queued_at,duration_s\n,2026-04-22T10:00:00Z,1\ngpu\x1b[2j;[red]x,2026-04-22T10:00:00Z,1"
    )
    found = document("t.csv more.csv")
    assert (found["jobs"], found["unmatched"]) == (4, 1)
    output = replay("t.csv more.csv").stdout
    assert "Left out: 1 job unmatched by any pool of hostler.toml" in output
    assert r"gpu\x1b[2j" in output


def test_a_sweep_trades_wait_for_idle_time():
    cold, one, two = document("t.csv --boot 6m --warm 0,1 --warm 2")["configurations"]
    assert [each["mean_wait_s"] for each in (cold, one, two)] == [360, 120, 0]
    assert 0 == cold["idle_hours"] < one["idle_hours"] < two["idle_hours"]


def test_a_sweep_of_target_wait_reaches_the_forecast():
    start = 1_776_892_234
    steady = "queued_at,duration_s\n" + "".join(f"{start + 97 * n},60\n" for n in range(200))
    tight, loose = document("- --target-wait 5s,60s", input=steady)["configurations"]
    assert tight["mean_wait_s"] < loose["mean_wait_s"]
    assert tight["machine_hours"] > loose["machine_hours"]


def test_a_schedule_holds_jobs_back_and_those_that_never_run_are_counted():
    closed = '[{hours = "10:30-11:30", time_zone = "UTC", max = 0}]'
    Path("hostler.toml").write_text(f"{POOL}schedules = {closed}")
    assert document("t.csv")["p95_wait_s"] == 1800 + 40
    Path("hostler.toml").write_text(f"{POOL}max = 0")
    assert "Left out: 3 jobs for pool linux of hostler.toml, whose max" in replay("t.csv").stdout


def test_files_are_compared_as_they_stand_or_each_under_a_sweep():
    Path("a.toml").write_text(POOL)
    Path("b.toml").write_text(f"{POOL}warm = 2")
    both = "t.csv --config a.toml --config b.toml"
    found = document(both)["configurations"]
    assert [(each["name"], each["mean_wait_s"]) for each in found] == [
        ("a.toml", 40),
        ("b.toml", 0),
    ]
    assert [each["name"] for each in document(f"{both} --warm 1,auto")["configurations"]] == [
        *("a.toml, warm 1", "a.toml, auto 20s", "b.toml, warm 1", "b.toml, auto 20s")
    ]


def test_workers_come_to_the_same_figures(monkeypatch):
    alone = document("t.csv --warm 0,1")
    monkeypatch.setattr("hostler.replay.workers.JOBS_FOR_WORKERS", range(10))
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    assert document("t.csv --warm 0,1") == alone


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ("reuse = true", "reuse"),
        ("ec2 = {standby = 2}", "standby"),
        ('ec2 = {}\nschedules = [{days = "mon", time_zone = "UTC", standby = 1}]', "standby"),
        ("daily_budget = 5\nagents.hourly_price = 1", "daily_budget"),
        ('providers = ["agents", "ec2"]\nec2 = {}', "providers"),
        ('repositories = ["acme/api"]', "repositories"),
    ],
)
def test_what_the_model_leaves_out_is_said(keys, key):
    Path("hostler.toml").write_text(POOL + keys)
    assert [(gap["key"], gap["pools"]) for gap in document("t.csv")["not_modelled"]] == [
        (key, ["linux"])
    ]
    assert replay("t.csv --warm 0,1").stdout.count(f"Not modelled: `{key}` in pool linux") == 1


def drawn(words):
    assert replay(f"{words} --svg w.svg").exit_code == 0
    svg = ElementTree.parse("w.svg")
    return svg, [text.text for text in svg.findall("{*}text")]


def test_the_chart_has_a_line_for_a_sweep_on_which_wait_falls_as_cost_rises():
    svg, texts = drawn("t.csv --warm 2,0,1 --price 1")
    assert {"Mean wait against cost", "warm 0", "warm 1", "warm 2"} <= set(texts)
    [line] = svg.findall("{*}polyline")
    points = [map(float, point.split(",")) for point in line.get("points").split()]
    across, down = zip(*points, strict=True)
    assert across[0] < across[1] < across[2]
    assert down[0] < down[1] < down[2]


def test_the_chart_says_what_its_figures_leave_out():
    Path("hostler.toml").write_text('[[pools]]\nlabels = ["gpu"]')
    assert "Left out: 3 jobs unmatched by any pool of hostler.toml." in drawn("t.csv")[1]


def test_the_chart_is_drawn_though_nobody_reads_the_table(monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(report, "show", closed)
    with pytest.raises(BrokenPipeError):
        replay("t.csv --svg w.svg")
    assert Path("w.svg").exists()


def test_the_chart_falls_back_on_machine_hours_and_keeps_names_as_text():
    Path("<b>&\x01.toml").write_text(POOL)
    _, texts = drawn("t.csv --config '<b>&\x01.toml'")
    assert {"Mean wait against machine hours", "<b>&\ufffd.toml"} <= set(texts)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("bad.csv", "bad.csv, line 5: duration_s 'soon' must be a number of seconds"),
        ("acme/api", "no file acme/api. A TRACE is a CSV file, history, or github:OWNER/NAME"),
        (".", "cannot be read"),
        ("t.csv --config absent.toml", "absent.toml"),
        ("t.csv --boot soon", "--boot"),
        ("t.csv --price $1", "no sign, currency or commas"),
        ("t.csv --warm 1,-1", "--warm"),
        (f"t.csv --warm {','.join(map(str, range(51)))}", "at most 50"),
        ("t.csv --since 1d", "A CSV is read whole"),
        ("t.csv --svg absent/w.svg", "there is no folder absent"),
        ("t.csv --svg ./t.csv", "would write over t.csv"),
        ("t.csv --config bad.csv --save bad.csv", "would write over bad.csv"),
        ("history", "hostler.toml"),
        ("github:acme/api", "set GITHUB_TOKEN"),
    ],
)
def test_a_mistake_exits_2_and_says_what_to_mend(words, said):
    Path("bad.csv").write_text(f"{TRACE}linux,2026-04-22T12:00:00Z,soon")
    result = replay(words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_terminal_shows_progress_apart_from_the_data():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "hostler", "replay", "t.csv", "--json"]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with (
            os.fdopen(ours, "rb", buffering=0) as terminal,
            suppress(OSError),
        ):  # its end is an error
            while chunk := terminal.read(4096):
                shown += chunk
        assert json.load(process.stdout)["jobs"] == 3
    assert b"Replaying" in shown
    assert b"3 jobs" in shown
    assert replay("t.csv").stderr == ""


@pytest.fixture
async def github(monkeypatch):
    async with GitHub() as github:
        github.add_repository("acme/api")
        monkeypatch.setenv("GH_HOST", github.url)
        monkeypatch.setenv("GITHUB_TOKEN", github.token)
        yield github


async def test_a_repository_is_fetched_with_a_token_alone_and_saved_for_later(github):
    for days in (20, 3, 1):
        ran(github, time.time() - days * 86400, duration_s=1800)
    result = await asyncio.to_thread(replay, "github:Acme/API --save saved.csv --json")
    fetched = json.loads(result.stdout)
    assert (fetched["jobs"], fetched["job_hours"], fetched["complete"]) == (2, 1, True)
    assert github.token not in result.output + Path("saved.csv").read_text()
    assert document("saved.csv") == fetched
    assert (await asyncio.to_thread(document, "github:acme/api --since 30d"))["jobs"] == 3
    assert "must name a repository" in replay("github:acme").stderr


async def test_a_refused_token_is_named_by_its_variable(github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_revoked")
    result = await asyncio.to_thread(replay, "github:acme/api")
    assert (result.exit_code, "replace `$GITHUB_TOKEN`" in result.stderr) == (1, True)
    assert "ghp_revoked" not in result.output


async def test_a_files_credentials_go_only_to_the_files_address(github, monkeypatch):
    ran(github, time.time() - 900)
    Path("hostler.toml").write_text(
        f'[github]\nurl = "{github.url}"\ntoken = "{github.token}"\n'
        f'scope = "${{UNSET}}"\nwebhook_secret = "${{UNSET}}"\n{POOL}'
    )
    monkeypatch.setenv("GH_HOST", "http://127.0.0.1:9")
    monkeypatch.setenv("GITHUB_TOKEN", "another")
    assert (await asyncio.to_thread(document, "github:acme/api"))["jobs"] == 1


async def test_a_fetch_that_stops_keeps_its_jobs_and_says_how_to_go_on(github):
    jobs = [ran(github, time.time() - 9000 + 60 * n) for n in range(12)]
    fault = github.fail("GET", f"/{jobs[0].run_id}/jobs", 403, times=9)
    result = await asyncio.to_thread(replay, "github:acme/api --json")
    part = json.loads(result.stdout)
    assert (result.exit_code, part["jobs"], part["complete"]) == (1, 8, False)

    github.gateway.faults.remove(fault)
    before = len(github.requests)
    again = result.stderr.partition("  hostler replay ")[2].splitlines()[0]
    assert (await asyncio.to_thread(document, again))["jobs"] == 12
    assert len(github.requests) - before == 1 + 4
