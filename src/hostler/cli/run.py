"""`serve`, `health` and `openapi`."""

import os
from pathlib import Path

import click

from hostler.cli.common import config_option, log_format_option, print_json, start_logging


@click.command()
@config_option
@log_format_option
def serve(path: Path, log_format: str) -> None:
    """Run the coordinator, with an agent inside it if the file has [agent].

    SIGHUP reloads the file.
    """
    import asyncio

    from hostler import app
    from hostler.config import load

    start_logging(log_format)
    app.tune_python()
    asyncio.run(app.serve(load(path, os.environ), reread=lambda: load(path, os.environ)))


@click.command()
@config_option
def health(path: Path) -> None:
    """Exit 0 if this host's coordinator is taking webhooks, for a container's health check."""
    from hostler.cli.operate.client import Client

    Client(path).check_health()


@click.command()
@click.option("--json", is_flag=True, expose_value=False, help="It is JSON either way.")
def openapi() -> None:
    """Print the OpenAPI description of the coordinator's routes."""
    from hostler.web.api.openapi import description

    print_json(description())
