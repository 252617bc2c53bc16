"""What `hostler init`, and each back end's `wizard` part, asks its questions with.

An answer comes from its flag, else the terminal, else its default. With no terminal nothing waits.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import click

from hostler.config.errors import ConfigError
from hostler.config.files import MAX_FILE_BYTES, decode, read_text
from hostler.config.values import line, trim

T = TypeVar("T")


class Key(NamedTuple):
    """A line of the new file. A `Secret` is put in a file of its own, which the line names."""

    name: str
    value: object
    comment: str = ""


class Setup(NamedTuple):
    """What the back ends add to the new file, and to the closing advice."""

    top: Sequence[Key] = ()
    tables: Mapping[str, Sequence[Key]] = {}
    pool: Sequence[Key] = ()
    labels: Sequence[str] = ("linux", "x64")  # to suggest, after "self-hosted"
    advice: str = ""
    commands: Mapping[str, str] = {}  # to run after `serve`, each with what it is for
    store: str = ""  # the kind that suits these machines, if it is not the default

    def adding(self, table: str, *keys: Key) -> "Setup":
        return self._replace(tables={**self.tables, table: [*self.tables.get(table, ()), *keys]})


class Asker:
    """Flags go by their names on the command line, less the dashes in front."""

    def __init__(self, flags: Mapping[str, str | None], *, interactive: bool) -> None:
        self._flags = {n.replace("_", "-"): text for n, text in flags.items() if text is not None}
        self._unused = set(self._flags)
        self._interactive = interactive

    def has(self, *flags: str) -> bool:
        return any(flag in self._flags for flag in flags)

    def ask(
        self,
        flag: str,
        question: str,
        parse: Callable[[str], T],
        default: str | None = None,
        *,
        suggestion: str | None = None,
    ) -> T:
        """A `suggestion` is offered to a person, but is too much of a guess to take unseen."""
        if question and self._interactive and not self.has(flag):
            return _prompt(question, parse, default if suggestion is None else suggestion)
        if default is None and not self.has(flag):
            raise _missing(f"--{flag}", question)
        return self.given(flag, parse, default or "")

    def given(self, flag: str, parse: Callable[[str], T], default: str = "") -> T:
        self._unused.discard(flag)
        try:
            return parse(self._flags.get(flag, default))
        except ConfigError as error:
            raise click.UsageError(f"--{flag} {error.problem}.") from None

    def secret(self, name: str, question: str, parse: Callable[[str], T]) -> T:
        """Never from the command line itself, which other users and the shell's history can see."""
        if self.has(f"{name}-file"):
            return self.given(f"{name}-file", lambda path: parse(contents(path)))
        if self.has(f"{name}-env"):
            return self.given(f"{name}-env", lambda variable: parse(_variable(variable)))
        if not self._interactive:
            raise _missing(f"--{name}-file or --{name}-env", question)
        return _prompt(f"{question} (not shown)", parse, None, hidden=True)

    def finish(self) -> None:
        if self._unused:
            flags = " and ".join(f"--{flag}" for flag in sorted(self._unused))
            raise click.UsageError(f"With the other answers, {flags} would do nothing; remove it.")


def contents(path: str) -> str:
    if path != "-":
        return read_text(Path(os.path.expanduser(path)))  # noqa: PTH111 (Path's own can raise)
    if sys.stdin.isatty():
        raise ConfigError("is -, but nothing is piped in; leave it out, and be asked")
    return decode(sys.stdin.buffer.read(MAX_FILE_BYTES))


def optional(parse: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: "" if trim(text).lower() in ("", "none", "no") else parse(text)


def filled(text: str) -> str:
    if not line(text):
        raise ConfigError("is empty; give a value")
    return line(text)


def absolute(text: str) -> str:
    """It was typed from the working folder, and will be read from the file's."""
    return str(Path(os.path.expanduser(filled(text))).absolute())  # noqa: PTH111


def _variable(name: str) -> str:
    if name not in os.environ:
        raise ConfigError(
            "names no variable that is set; export it, and give its name, not its value"
        )
    return os.environ[name]


def _missing(flag: str, question: str) -> click.UsageError:
    return click.UsageError(f"{flag} is missing, and there is no terminal to ask on: {question}")


def _prompt(
    question: str, parse: Callable[[str], T], default: str | None, *, hidden: bool = False
) -> T:
    while True:
        text = click.prompt(question, default, hide_input=hidden, show_default=bool(default))
        try:
            return parse(trim(text))
        except ConfigError as error:
            click.echo(f"  That {error.problem}.")
