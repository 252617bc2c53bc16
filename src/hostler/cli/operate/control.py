"""`pause`, `resume` and `retire`: act, through the running coordinator's API."""

from pathlib import Path
from typing import Any

import click

from hostler.cli.common import config_option, json_option, print_json, segment


@click.command()
@click.argument("pool")
@config_option
@json_option
def pause(pool: str, path: Path, as_json: bool) -> None:
    """Start no more jobs in a pool. Running ones finish.

    Its idle machines are retired. Its jobs go to the next pool that matches, or wait. This lasts
    until `resume`, through restarts.
    """
    paused = _post(path, f"pools/{segment(pool)}/pause")
    said = f"Pool {paused['name']} is paused. Running jobs, which will finish: {paused['busy']}."
    _say(paused, said, as_json)


@click.command()
@click.argument("pool")
@config_option
@json_option
def resume(pool: str, path: Path, as_json: bool) -> None:
    """Let a paused pool take jobs again."""
    resumed = _post(path, f"pools/{segment(pool)}/resume")
    _say(resumed, f"Pool {resumed['name']} is no longer paused.", as_json)


@click.command()
@click.argument("machine")
@click.option("--force", is_flag=True, help="End it now, job and all. Clears a stuck record too.")
@config_option
@json_option
def retire(machine: str, force: bool, path: Path, as_json: bool) -> None:
    """End a machine, once its job has finished.

    MACHINE is its id, its instance's id or its runner's name.
    """
    retired = _post(path, f"machines/{segment(machine)}/retire", force=force)
    if retired["ended_at"] is not None:
        state = f"has ended: {retired['reason'].rstrip('.')}"
    elif retired["busy"]:
        state = "will end once its job has finished"
    elif retired["status"] == "terminating":
        state = "is being ended"
    else:
        state = "will end once GitHub and its guest confirm that it has no job"
    _say(retired, f"Machine {retired['id']} {state}.", as_json)


def _post(path: Path, route: str, **fields: object) -> Any:
    from hostler.cli.operate.client import Client

    return Client(path).post(route, **fields)


def _say(document: object, sentence: str, as_json: bool) -> None:
    from hostler.cli.tables import plain

    if as_json:
        print_json(document)
    else:
        click.echo(plain(sentence))
