"""`agent join` and `agent run`: the commands that are run on a host."""

import os
import signal
import sys
from pathlib import Path

import click

from hostler.cli.common import (
    agent_name,
    allow_http_option,
    config_flag,
    config_option,
    log_format_option,
    start_logging,
)
from hostler.core.model.errors import Refused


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
        # Flushing keeps whatever else was pasted from reaching the shell.
        termios.tcsetattr(terminal, termios.TCSAFLUSH, before)
        click.echo(err=True)
    return bytes(typed)


@click.command()
@click.argument("pieces", metavar="TOKEN", nargs=-1, required=True)
@config_option
@click.option(
    "--name", callback=agent_name, help="Unless the token has one. Default: the host name."
)
@allow_http_option
def join(pieces: tuple[str, ...], path: Path, name: str, allow_http: bool) -> None:
    """Make this host one of a coordinator's. A TOKEN of - is read from stdin."""
    import asyncio

    from hostler import logs
    from hostler.agent.daemon import remote
    from hostler.agent.link import joining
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


@click.command()
@config_option
@allow_http_option
@log_format_option
def run(path: Path, allow_http: bool, log_format: str) -> None:
    """Run this host's agent, until SIGTERM or SIGINT. Its machines outlive it."""
    import asyncio

    import structlog

    from hostler.agent.daemon import remote
    from hostler.agent.tasks import race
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
