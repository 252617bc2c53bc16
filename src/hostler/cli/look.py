"""`status`, `machines` and `jobs`: look, through the running coordinator's API."""

import json
import sys
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from hostler.cli.common import config_option, json_option, print_json
from hostler.core.timer import spoken

all_option = click.option("--all", "ended", is_flag=True, help="Add those that have ended.")


@click.command()
@config_option
@json_option
def status(path: Path, as_json: bool) -> None:
    """Show the pools, the agents, and anything that is failing."""
    from hostler.cli.client import Client
    from hostler.cli.tables import plain, show_rows

    document = Client(path).get("status")
    if as_json:
        print_json(document)
        return
    click.echo(f"Installation {document['installation']}, Hostler {document['version']}")
    if leader := document.get("leader"):
        click.echo(f"The replica at {plain(leader)} leads")
    click.echo()
    sizes = ("min", "max", "warm", "target", "machines", "busy", "queued")
    show_rows(document["pools"], "name", "labels", *sizes)
    if document["agents"]:
        click.echo()
        show_rows(document["agents"], "name", "driver", "labels", "slots", "used", "connected")
    notes = [
        f"Pool {pool['name']} is short of machines because {pool['obstacle']}"
        for pool in document["pools"]
        if pool["obstacle"] and not pool["paused"]
    ]
    notes += [f"Pool {pool['name']} is paused" for pool in document["pools"] if pool["paused"]]
    notes += [_schedule(pool) for pool in document["pools"] if pool.get("schedule")]
    notes += [
        f"Pool {pool['name']}: {pool['forecast']['explanation']}"
        for pool in document["pools"]
        if pool.get("forecast")
    ]
    notes += [note for pool in document["pools"] if pool.get("standby") for note in _stock(pool)]
    notes += [_spending(pool) for pool in document["pools"] if pool["budget"]]
    for agent in document["agents"]:
        if agent["drained"]:
            notes.append(f"Agent {agent['name']} is drained, so it gets no new machines")
        notes += [f"Agent {agent['name']} is resting for {why}" for why in agent["resting"]]
    notes += [f"Problem: {problem}" for problem in document["problems"]]
    if notes:
        click.echo("\n" + "\n".join(map(plain, notes)))


def _schedule(pool: dict[str, Any]) -> str:
    note = f"Pool {pool['name']} is sized by its schedule for {pool['schedule']['when']}"
    until = pool["schedule"]["until"]
    return f"{note}, for another {spoken(max(0, until - time.time()))}" if until else note


def _stock(pool: dict[str, Any]) -> list[str]:
    name, stock = pool["name"], pool["standby"]
    cause = f", and makes no more because {stock['obstacle']}" if stock["obstacle"] else ""
    return [
        f"Pool {name} has {stock['ready']} of {stock['wanted']} standbys ready{cause}",
        *(f"A standby of pool {name} failed: {reason}" for reason in stock["failures"]),
    ]


def _spending(pool: dict[str, Any]) -> str:
    budget = pool["budget"]
    effects = {
        "spares": ", so it pays for no spare machines until midnight",
        "launches": ", so it pays for no new jobs until midnight",
    }
    return (
        f"Pool {pool['name']} has spent {budget['spent']:,.2f} of its daily_budget of "
        f"{budget['daily']:,.2f} today (UTC){effects.get(budget['stops'], '')}"
    )


@click.command()
@config_option
@all_option
@json_option
def machines(path: Path, ended: bool, as_json: bool) -> None:
    """List the live machines."""
    columns = ("id", "pool", "status", "busy", "job_id", "run_id", "reason")
    _list(path, "machines", ended, as_json, columns)


@click.command()
@config_option
@all_option
@json_option
def jobs(path: Path, ended: bool, as_json: bool) -> None:
    """List the open jobs, and why each one waits."""
    columns = ("id", "repository", "name", "status", "pool", "explanation")
    _list(path, "jobs", ended, as_json, columns)


def _list(path: Path, name: str, ended: bool, as_json: bool, columns: tuple[str, ...]) -> None:
    from hostler.cli.client import Client
    from hostler.cli.tables import show_rows

    rows = Client(path).listing(name, ended=ended)
    first = next(rows, None)
    if first and as_json:
        _print_json_rows(name, chain([first], rows))
    elif first:
        show_rows(chain([first], rows), *columns)
    elif as_json:
        print_json({name: []})
    else:
        click.echo(f"No {name}." if ended else f"No live {name}. --all adds those that have ended.")


def _print_json_rows(name: str, rows: Iterable[object]) -> None:
    """What `print_json` would print, as the rows come: history can outgrow memory."""
    before = f'{{\n  "{name}": [\n'
    for row in rows:
        sys.stdout.write(before + indent(json.dumps(row, indent=2), "    "))
        before = ",\n"
    sys.stdout.write("\n  ]\n}\n")
