"""`agent`: managing hosts through the coordinator's API; and on a host, `join` and `run`."""

import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from hostler.cli.common import (
    config_flag,
    config_option,
    json_option,
    log_format_option,
    print_json,
    start_logging,
)
from hostler.core.errors import Refused

if TYPE_CHECKING:
    from hostler.cli.client import Client

allow_http_option = click.option(
    "--allow-http", is_flag=True, help="Accept a coordinator on plain HTTP, off loopback."
)


@click.group()
def agent() -> None:
    """Add and manage hosts, or be one."""


def _seconds(_context: click.Context, _option: click.Parameter, text: str) -> float:
    from hostler.config.errors import Mistake
    from hostler.config.values import duration_s
    from hostler.core.hosts import MAX_TOKEN_TTL_S

    try:
        if (seconds := duration_s(text)) <= MAX_TOKEN_TTL_S:
            return seconds
    except Mistake:
        pass
    raise click.BadParameter('must be a duration such as "10m" or "1h", up to "30d"')


def _name(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    from hostler.core.hosts import checked_name

    try:
        return "" if text is None else checked_name(text)
    except Refused as error:
        raise click.BadParameter(str(error)) from None


@agent.command()
@config_option
@click.option("--name", callback=_name, help="The agent's name. Default: the host chooses.")
@click.option("--ttl", default="1h", show_default=True, callback=_seconds, help="Time to use it.")
@allow_http_option
@json_option
def token(path: Path, name: str, ttl: float, allow_http: bool, as_json: bool) -> None:
    """Print a token with which one host can join."""
    made = _coordinator(path).post("agents/tokens", name=name, ttl_s=ttl, allow_http=allow_http)
    if as_json:
        print_json(made)
        return
    for warning in made["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(made["token"])


@agent.command("list")
@config_option
@json_option
def list_(path: Path, as_json: bool) -> None:
    """List the hosts that have joined, connected or not, and the unused tokens."""
    from hostler.cli.tables import show_rows

    document = _coordinator(path).get("agents")
    if as_json:
        print_json(document)
        return
    if rows := document["agents"]:
        for row in rows:
            if row["draining"] and not row["connected"]:
                row["state"] += ", draining"
        show_rows(rows, "name", "state", "version", "driver", "labels", "slots", "used", "error")
    else:
        click.echo("No agents. `hostler agent token` invites one.")
    if tokens := document.get("tokens"):
        for row in tokens:
            row["expires"] = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(row["expires_at"]))
        click.echo("\nUnused tokens. `hostler agent revoke ID` ends one.")
        show_rows(tokens, "id", "name", "expires")


@agent.command()
@click.argument("name")
@config_option
@click.option("--undo", is_flag=True, help="Give it machines again.")
def drain(name: str, path: Path, undo: bool) -> None:
    """Give a host no more machines. Its running jobs finish."""
    _act(path, name, "drain", on=not undo)
    click.echo(f"Agent {name} {'takes machines again' if undo else 'is draining'}.")


@agent.command()
@click.argument("name")
@config_option
@click.option("--force", is_flag=True, help="Even if it is running jobs. It lets them finish.")
def revoke(name: str, path: Path, force: bool) -> None:
    """End a host's credential and unused tokens, and free its name. NAME may be a token's id."""
    _act(path, name, "revoke", force=force)
    click.echo(f"Agent {name} is revoked.")


def _act(path: Path, name: str, verb: str, **fields: Any) -> None:
    route = f"agents/{quote(name, safe='', errors='replace') or '-'}/{verb}"
    _coordinator(path).post(route, **fields)


def _coordinator(path: Path) -> "Client":
    from hostler.cli.client import Client
    from hostler.config import is_host_file

    if is_host_file(path):
        raise Refused(f"{path} is a host's file. Run this command on the coordinator.")
    return Client(path)


def _ask_for_token(limit: int) -> bytes:
    """Read a line unseen, and past the terminal's own editing, which cuts long lines short."""
    import termios
    import tty

    terminal, typed = sys.stdin.fileno(), bytearray()
    before = termios.tcgetattr(terminal)
    try:
        tty.setcbreak(terminal, termios.TCSANOW)
        click.echo("Paste the token, which is not shown, and press Enter: ", nl=False, err=True)
        while len(typed) < limit and (key := os.read(terminal, 1)) not in b"\r\n\x04":
            typed += key
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)  # no rest of it reaches the shell
        click.echo(err=True)
    return bytes(typed)


@agent.command()
@click.argument("pieces", metavar="TOKEN", nargs=-1, required=True)
@config_option
@click.option("--name", callback=_name, help="Unless the token has one. Default: the host name.")
@allow_http_option
def join(pieces: tuple[str, ...], path: Path, name: str, allow_http: bool) -> None:
    """Make this host one of a coordinator's. A TOKEN of - is read from stdin."""
    import asyncio

    from hostler import logs
    from hostler.agents import joining, remote
    from hostler.config import load_host

    config = load_host(path, os.environ)
    # The shell splits a token that was pasted with breaks in it.
    pasted = "".join(pieces)
    if pasted == "-":
        read = _ask_for_token if sys.stdin.isatty() else sys.stdin.buffer.read
        pasted = read(joining.MAX_TOKEN_CHARS).decode(errors="replace")
    try:
        parsed = joining.read_token(pasted)
    except Refused as error:
        raise click.BadParameter(str(error), param_hint="TOKEN") from None
    logs.configure()
    joined = asyncio.run(remote.join(config, parsed, name, allow_http=allow_http))
    flag = " --allow-http" if joined.address.plain and not joined.address.loopback else ""
    run = f"hostler agent run{config_flag(path)}{flag}"
    click.echo(f"Joined {joined.address.url} as {joined.name}. Next: {run}")


@agent.command()
@config_option
@allow_http_option
@log_format_option
def run(path: Path, allow_http: bool, log_format: str) -> None:
    """Run this host's agent, until SIGTERM or SIGINT. Its machines outlive it."""
    import asyncio

    import structlog

    from hostler.agents import remote
    from hostler.agents.tasks import race
    from hostler.config import load_host

    start_logging(log_format)
    config = load_host(path, os.environ)
    log = structlog.get_logger()
    for warning in config.warnings:
        log.warning("check the configuration", because=warning)

    async def until_signalled() -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        await race(signalled.wait(), remote.run(config, allow_http=allow_http))

    asyncio.run(until_signalled())
    log.info("stopped; running jobs carry on")
