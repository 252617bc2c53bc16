"""What the commands share: options, exit codes and JSON output."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from hostler.core.model.errors import HostlerError, NotMember, Refused, WrongInstallation

_JSON_LOGS = "hostler.json_logs"

config_option = click.option(
    "--config",
    "path",
    type=click.Path(path_type=Path),
    envvar="HOSTLER_CONFIG",
    default="hostler.toml",
    help="The configuration file. Default: $HOSTLER_CONFIG, then ./hostler.toml.",
)
log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    envvar="HOSTLER_LOG_FORMAT",
    default="text",
    help="With json, each line is one object. Default: $HOSTLER_LOG_FORMAT, then text.",
)
allow_http_option = click.option(
    "--allow-http", is_flag=True, help="Accept a coordinator on plain HTTP, off loopback."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Commands(click.Group):
    """Turns an expected failure into its message, and exit 1; or 2 if a restart cannot help."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except* HostlerError as group:
            from hostler.config import ConfigError

            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if ctx.meta.get(_JSON_LOGS):
                import structlog

                structlog.get_logger().error("cannot go on", because=str(error))
            else:
                click.echo(f"Error: {error}", err=True)
        lasting = isinstance(error, ConfigError | NotMember | WrongInstallation)
        raise click.exceptions.Exit(2 if lasting else 1)


def read_as(kind: str, **bounds: Any) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Read an option as the configuration reads that kind of value. One that repeats is a list."""

    def read(_context: click.Context, option: click.Parameter, typed: Any) -> Any:
        from hostler.config import values
        from hostler.config.errors import ConfigError

        parse = getattr(values, kind)
        try:
            if option.multiple:
                texts = (text for each in typed for text in each.split(","))
                return list(dict.fromkeys(parse(text, **bounds) for text in texts))
            return None if typed is None else parse(typed, **bounds)
        except ConfigError as error:
            raise click.BadParameter(str(error)) from None

    return read


def agent_name(_context: click.Context, _option: click.Parameter, text: str | None) -> str:
    from hostler.core.model.hosts import checked_name

    try:
        return "" if text is None else checked_name(text)
    except Refused as error:
        raise click.BadParameter(str(error)) from None


def segment(name: str) -> str:
    """A name that the user typed, as one part of a route."""
    if not name.strip():
        raise click.UsageError("The name is empty.")
    return quote(name.strip(), safe="", errors="replace")


def start_logging(log_format: str) -> None:
    """With JSON, everything on stderr is a log line from here on: last words too."""
    from hostler import logs

    logs.configure(as_json=log_format == "json")
    if log_format == "json":
        logs.capture_the_rest()
        click.get_current_context().meta[_JSON_LOGS] = True


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def config_flag(path: Path) -> str:
    """What a suggested command needs in order to read this file."""
    found_unaided = path == Path(os.environ.get("HOSTLER_CONFIG") or "hostler.toml")
    return "" if found_unaided else f" --config {shlex.quote(str(path))}"
