"""Reading text and TOML files."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from hostler.config.errors import ConfigError

MAX_FILE_BYTES = 1024 * 1024

# Strings and comments are matched only to step over them: a script's lines may start with "[[".
_STRING_COMMENT_OR_HEADER = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"'''
    r"""|'''.*?'{3,5}|'[^']*'"""
    r"|#[^\n]*|(?P<header>^[ \t]*\[\[(?![^\]\n]*\.))",
    re.MULTILINE | re.DOTALL,
)
_SYNTAX_HINTS = {
    "\0": "save the file as UTF-8 text",
    "^```": "remove the lines of backticks",
    "[\u2018\u2019\u201c\u201d]": "replace the curly quotes with straight ones",
    "[\u00a0\u200b\ufeff]": "retype the line, which holds an invisible character",
    r"=\s*\"-----BEGIN": 'put text of several lines between """ and """',
    r"=\s*\{[^}]*$": "keep a { table } on one line, or give it a [header] and a line for each key",
    r"\\": "put text that holds a backslash in 'single quotes'",
    r"=[\s\[]*[^\s\"'\[{]": 'put text and durations in "quotes"; true and false are lower case',
}


class TypedFloat(float):
    """A number that remembers its spelling, because as a version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def unix_lines(text: str) -> str:
    return re.sub(r"\r{1,2}\n|\r", "\n", text)


def decode(data: bytes, errors: str = "strict") -> str:
    """Decode a user's file, in any of Unicode's encodings. No other code does."""
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"line {line} is not UTF-8; check that it is the right file, and save it as UTF-8 text"
        ) from None


def read_text(path: Path) -> str:
    """Read a file's text, with Unix line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"cannot be read ({error.strerror}); check the path and its permissions"
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError("is larger than 1 MiB; check that it is the right file")
    return unix_lines(decode(data))


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=TypedFloat)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"is not valid TOML: {error}; {_syntax_hint(text, str(error))}") from None
    except (RecursionError, ValueError):
        raise ConfigError("holds too deep a list or too long a number; remove it") from None


def _syntax_hint(text: str, message: str) -> str:
    if message.startswith(("Cannot overwrite", "Cannot declare")):
        return "give each key and [table] once, and start each pool with [[double brackets]]"
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    hints = (hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line))
    return next(hints, "check the quotes, commas and brackets there")


def sections(text: str) -> list[dict[str, Any]]:
    """Parse a valid file in parts, one for each undotted [[header]], to keep their order."""
    cuts = [found.start() for found in _STRING_COMMENT_OR_HEADER.finditer(text) if found["header"]]
    bounds = zip([0, *cuts], [*cuts, len(text)], strict=True)
    return [parse_toml(text[start:end]) for start, end in bounds]
