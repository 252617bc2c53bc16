"""From parsed TOML to the schema's structs, one key at a time."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from hostler.config import values, variables
from hostler.config.errors import ConfigError, at
from hostler.config.files import TypedFloat, read_text
from hostler.config.keys import Key, keys_of, stray, tables
from hostler.config.schema import Form, Kind, Table

T = TypeVar("T", bound=Table)
_SEVERAL = (Form.LIST, Form.ARRAY)


@dataclass(frozen=True, repr=False)
class Reader:
    folder: Path  # where relative paths start
    environ: Mapping[str, str]

    def table(self, table: type[T], raw: object) -> T:
        if not isinstance(raw, dict):
            raise ConfigError("must be a table; give it a header in [single brackets]")
        keys = keys_of(table)
        if strays := [name for name in raw if name not in keys]:
            raise stray(strays[0], table)
        found: dict[str, Any] = {}
        for name, key in keys.items():
            if name in raw:
                found[name] = self._key(name, key, raw[name])
            elif key.required:
                raise ConfigError("is missing; add it to this table", key=name)
        return table(**found, **self._twins(keys, found))

    def _key(self, name: str, key: Key, raw: object) -> object:
        if isinstance(key.holds, Kind):
            with at(name):
                return self._value(key.holds, raw)
        if not key.repeated:
            with at(name):
                return self.table(key.holds, raw)
        if not isinstance(raw, list):
            header = next(header for header, table in tables() if table is key.holds)
            mend = f"start each with {header}"
            if isinstance(raw, dict) and raw.keys() == {"schedules"}:
                mend = "spell a schedule's header like that of the pool above it"
            raise ConfigError(f"must be a list of tables; {mend}", key=name)
        items = []
        for index, item in enumerate(raw):
            with at(
                f"{name}[{index}]", pool=_name_of(item) if "name" in keys_of(key.holds) else ""
            ):
                items.append(self.table(key.holds, item))
        return tuple(items)

    def _value(self, kind: Kind, raw: object) -> object:
        if kind.form is Form.MAP:
            return kind.parse(self._map(raw))
        if kind.form is Form.ENV:
            return kind.parse(self._env(raw))
        typed = _strings(kind.form, raw)
        texts = [_sound(self._expand(kind.form, text)) for text in typed]
        if kind.form is Form.LIST and not isinstance(raw, list):
            texts = re.split("[,\n]", texts[0])
        if kind.form in (Form.PATH, Form.TWIN):
            return self.path(texts[0])
        try:
            return kind.parse(texts if kind.form in _SEVERAL else texts[0])
        except ConfigError as error:
            if names := variables.names_in(" ".join(typed)):
                error.problem += f" (it comes from the variable {', '.join(names)})"
            raise

    def _expand(self, form: Form, text: str) -> str:
        if form is Form.SCRIPT:
            return variables.expand_script(text, self.environ)
        # An empty twin must not pass for a secret that was left out on purpose.

        return variables.expand(text, self.environ, secret=form in (Form.SECRET, Form.TWIN))

    def path(self, text: str) -> Path | None:
        if "-----BEGIN" in text:
            raise ConfigError("must be the path of a file, not its contents")
        text = values.line(text)
        if not text:
            return None
        if text.partition("/")[0] == "~" and self.environ.get("HOME"):
            text = self.environ["HOME"] + text[1:]
        try:
            return self.folder / Path(text).expanduser()
        except RuntimeError:
            raise ConfigError(
                "starts with the ~ of an unknown user; give the path in full"
            ) from None

    def _map(self, raw: object) -> dict[str, str]:
        if not isinstance(raw, dict) or not all(isinstance(text, str) for text in raw.values()):
            raise ConfigError(
                'must be a table of strings, such as { team = "ci", "cost.centre" = "12" }, with '
                "quotes around numbers, and around keys that hold a dot"
            )
        return {name: _sound(self._expand(Form.MAP, text)) for name, text in raw.items()}

    def _env(self, raw: object) -> dict[str, str]:
        if not isinstance(raw, dict):
            raise ConfigError('must be a table, such as { TZ = "UTC", RETRIES = 3 }')
        templates = {}
        for name, value in raw.items():
            with at(name if name.isidentifier() else "..."):
                text = _as_typed(value)
                templates[name] = _sound(variables.expand_for_jobs(text, self.environ))
        return templates

    def _twins(self, keys: dict[str, Key], found: dict[str, Any]) -> dict[str, object]:
        """The values that are given as files. Their contents are never expanded."""
        contents = {}
        for name, key in keys.items():
            path = found.get(twin := f"{name}_file")
            if path is None or not isinstance(key.holds, Kind):
                continue
            if name in found:
                raise ConfigError(f"is given as well as {name}; remove one of them", key=twin)
            try:
                contents[name] = key.holds.parse(_sound(read_text(path)))
            except ConfigError as error:
                raise ConfigError(f"{self._shown(path)} {error.problem}", key=twin) from None
        return contents

    def _shown(self, path: Path) -> str:
        """What was given as a path may be the secret itself, so it must look like a path."""
        evidence = path if path.parent in (self.folder, Path("/")) else path.parent
        if os.path.lexists(evidence) or re.fullmatch(r"[^:@]+\.[a-z]{2,6}", str(path)):
            return str(path)
        return f"the file (relative paths start at {self.folder})"


def _strings(form: Form, raw: object) -> list[str]:
    """Everything is read as text, so that a value means the same when it comes from a variable."""
    if form is Form.SCALAR and isinstance(raw, int | float):
        return [str(raw).lower() if abs(raw) < 2**63 else "inf"]
    if form is Form.RANGE and isinstance(raw, list):
        return ["-".join(text for end in raw for text in _strings(Form.SCALAR, end))]
    items: list[Any] = raw if form in _SEVERAL and isinstance(raw, list) else [raw]
    if all(isinstance(item, str) for item in items) and (form is not Form.ARRAY or items is raw):
        return items
    if form in _SEVERAL:
        raise ConfigError('must be a list of strings, such as ["a", "b"]')
    wanted = {Form.SCALAR: "a single value", Form.RANGE: "a first and a last, such as [1, 9]"}
    raise ConfigError(f"must be {wanted.get(form, 'one string, in quotes')}")


def _as_typed(raw: object) -> str:
    if isinstance(raw, TypedFloat):
        return raw.text
    if isinstance(raw, str):
        return raw
    if isinstance(raw, int) and abs(raw) < 2**63:
        return str(raw).lower()
    if isinstance(raw, dict):
        raise ConfigError("must be a single value; a variable's name cannot hold a dot")
    raise ConfigError("must be a string, a number, true or false; put it in quotes")


def _sound(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ConfigError(
            "holds bytes that are not text; check that it is the right file, in UTF-8"
        )
    return text


def _name_of(raw: object) -> str:
    name = raw.get("name") if isinstance(raw, dict) else None
    return name if isinstance(name, str) and values.POOL_NAME.fullmatch(name) else ""
