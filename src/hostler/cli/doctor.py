"""`doctor`."""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hostler.cli.common import allow_http_option, config_option, json_option, print_json
from hostler.core.model.errors import HostlerError

if TYPE_CHECKING:
    from hostler.doctor import Finding

_STYLES = {"ok": "green", "warning": "yellow", "failure": "bold red", "skipped": "dim"}


@click.command()
@config_option
@allow_http_option
@json_option
def doctor(path: Path, allow_http: bool, as_json: bool) -> None:
    """Test a configuration against GitHub, AWS and the agents, changing nothing."""
    import asyncio

    import msgspec

    from hostler.config import is_host_file, load, load_host
    from hostler.doctor import examine, examine_host

    if is_host_file(path):
        findings = asyncio.run(examine_host(load_host(path, os.environ), allow_http=allow_http))
    else:
        findings = asyncio.run(examine(load(path, os.environ), partial(read_status, path)))
    passed = all(finding.outcome != "failure" for finding in findings)
    if as_json:
        print_json({"ok": passed, "checks": msgspec.to_builtins(findings)})
    else:
        _report(findings)
    raise click.exceptions.Exit(0 if passed else 1)


def read_status(path: Path) -> object:
    """None if `serve` has never made its token or certificate, or nothing listens."""
    from hostler.cli.operate.client import Client

    try:
        return Client(path).get("status")
    except HostlerError as error:
        if isinstance(error.__context__, FileNotFoundError | ConnectionRefusedError):
            return None
        raise


def _report(findings: list["Finding"]) -> None:
    from rich.table import Table
    from rich.text import Text

    from hostler.cli.tables import plain, show

    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_column(overflow="fold")
    for each in findings:
        name = f"{each.check}: {each.subject}" if each.subject else each.check
        outcome = Text(each.outcome, _STYLES[each.outcome])
        grid.add_row(outcome, Text(plain(name)), Text(plain(each.message)))
    show(grid)
    counts = Counter[str](each.outcome for each in findings)
    click.echo("\n" + ", ".join(f"{outcome}: {counts[outcome]}" for outcome in _STYLES))
