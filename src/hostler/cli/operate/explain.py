"""`explain` and `logs`: what became of one job, or one machine."""

import re
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from hostler.cli.common import config_option, json_option, print_json, segment
from hostler.core.model.errors import Refused

MAX_JOBS_OF_RUN = 20

_ID = r"([0-9]{1,19})"
_END = r"(?:[/?#&]|$)"
# In this order: a job's page has its run's id too. A job's check run has the job's own id.
_SPELLINGS = (
    ("job", rf"^{_ID}$"),
    ("job", rf"/actions/runs/[0-9]+/(?:attempts/[0-9]+/)?jobs?/{_ID}{_END}"),
    ("job", rf"/(?:actions/jobs|check-runs)/{_ID}{_END}"),
    ("job", rf"[?&]check_run_id={_ID}{_END}"),
    ("run", rf"/actions/runs/{_ID}{_END}"),
    ("job", rf"/runs/{_ID}{_END}"),
)
_WHAT_TO_GIVE = "Give a job's id, or the URL of its page: …/actions/runs/RUN/job/JOB."


def named_in(text: str) -> tuple[str, int]:
    """Whether `text` names a "job" or a "run", and its id. A URL is only read, never fetched."""
    for kind, pattern in _SPELLINGS:
        if found := re.search(pattern, text.strip()):
            return kind, int(found[1])
    raise click.BadParameter(_WHAT_TO_GIVE, param_hint="JOB")


@click.command()
@click.argument("job")
@config_option
@json_option
def explain(job: str, path: Path, as_json: bool) -> None:
    """Say why a job waits, or where its seconds went.

    JOB is its id or its URL. A run's URL explains the run's open jobs.
    """
    from hostler.cli.operate.client import Client

    kind, number = named_in(job)
    client = Client(path)
    ids = [number]
    if kind == "run":
        ids = [row["id"] for row in client.listing("jobs", ended=False) if row["run_id"] == number]
    if not ids:
        raise Refused(f"Run {number} has no open job that Hostler knows of. {_WHAT_TO_GIVE}")
    jobs = [client.get(f"jobs/{each}") for each in ids[:MAX_JOBS_OF_RUN]]
    if as_json:
        print_json({"jobs": jobs} if kind == "run" else jobs[0])
    else:
        click.echo("\n\n".join(map(_story, jobs)))
    if more := len(ids) - len(jobs):
        click.echo(f"The run has {more} more open jobs. `hostler jobs` lists them.", err=True)


def _story(job: dict[str, Any]) -> str:
    from hostler.cli.tables import plain
    from hostler.core.timer import spoken

    began = job["timeline"][0]["at"]
    lines = [
        f"Job {job['id']}, {job['name']}, in {job['repository']}",
        f"{job['explanation']} {job['account']}".rstrip(),
        "",
    ]
    for event in job["timeline"]:
        when = datetime.fromtimestamp(event["at"]).astimezone()
        after = f"+{spoken(event['at'] - began)}"
        lines.append(f"  {when:%Y-%m-%d %H:%M:%S %Z}  {after:>7}  {event['what']}")
    if forecast := job["forecast"]:
        lines += ["", f"Pool {job['pool']}, now: {forecast['explanation']}"]
    return "\n".join(map(plain, lines))


@click.command()
@click.argument("machine")
@config_option
@json_option
def logs(machine: str, path: Path, as_json: bool) -> None:
    """Show the last lines of a machine that ended badly.

    MACHINE is its id, its instance's id or its runner's name.
    """
    from hostler.cli.operate.client import Client
    from hostler.cli.tables import plain

    found = Client(path).get(f"machines/{segment(machine)}")
    if as_json:
        print_json(found)
        return
    state = f"Machine {found['id']}, {found['status']}: {found['reason'].rstrip('.')}."
    click.echo(plain(state if found["log"] else f"{state} {_why_no_lines(found)}"), err=True)
    for line in found["log"].splitlines():
        click.echo(plain(line.expandtabs()))


def _why_no_lines(machine: dict[str, Any]) -> str:
    if machine["ended_at"] is None:
        return "It has no lines yet: a guest sends them only as it ends, and only if it ends badly."
    if machine["instance_id"] is None:
        return "It has no lines, because it never had an instance."
    if machine["status"] in ("failed", "timeout"):
        return "It has no lines, because it went before its guest could send any."
    return "It has no lines: a guest sends them only if it ends badly. GitHub has the job's log."
