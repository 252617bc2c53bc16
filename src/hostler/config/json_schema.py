"""The file's tables as a JSON Schema, for editors. `make schema` writes the copy that is shipped.

It holds keys and shapes, and only offers choices: any string may be a `${VARIABLE}`, or in another
case, so what a value says is left to `hostler check`. A host's keys are among a coordinator's.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from hostler.config.keys import Key, keys_of
from hostler.config.schema import File, Form, Kind, ScheduleKeys, Table

SHIPPED = Path(__file__).with_name("hostler.schema.json")


Json = dict[str, Any]


_TEXT: Json = {"type": "string"}
_NUMBER_OR_TEXT: Json = {"type": ["number", "string"]}
_SHAPES: dict[Form, Json] = {
    Form.SCALAR: _NUMBER_OR_TEXT,
    Form.LIST: {"type": ["array", "string"], "items": _TEXT},
    Form.ARRAY: {"type": "array", "items": _TEXT},
    Form.RANGE: {"type": ["array", "string"], "items": _NUMBER_OR_TEXT},
    Form.MAP: {"type": "object", "additionalProperties": _TEXT},
    Form.ENV: {"type": "object", "additionalProperties": {"type": ["boolean", "number", "string"]}},
}
_POOLS, _SCHEDULES = "pools.", "schedules."  # every spelling is described under these


def generate(reference: str) -> str:
    """The schema's text, with each key described by its row in docs/configuration.md."""
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Hostler's configuration",
        **_table(File, "", _descriptions(reference)),
    }
    return json.dumps(schema, indent=2) + "\n"


def _table(table: type[Table], path: str, described: dict[str, str]) -> Json:
    keys = keys_of(table)
    required = [name for name, key in keys.items() if key.required]
    return {
        "type": "object",
        "additionalProperties": False,
        **({"required": required} if required else {}),
        "properties": {name: _key(key, path + name, described) for name, key in keys.items()},
    }


def _key(key: Key, path: str, described: dict[str, str]) -> Json:
    if isinstance(key.holds, Kind):
        shape = _SHAPES.get(key.holds.form, _TEXT)
        if key.holds.choices:
            shape = {"anyOf": [{"enum": key.holds.choices}, shape]}
        return {"description": described[path], **shape}
    if key.repeated:
        section = _SCHEDULES if issubclass(key.holds, ScheduleKeys) else _POOLS
        return {"type": "array", "items": _table(key.holds, section, described)}
    return _table(key.holds, f"{path}.", described)


def _descriptions(reference: str) -> dict[str, str]:
    """By dotted path, from the rows of key, default and meaning."""
    described = {}
    for section in re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", reference).split("\n## "):
        title = section.partition("\n")[0]
        path = "" if title == "Top level" else title.strip("`[]").lower() + "."
        for names, default, meaning in re.findall(
            r"^\| (`.*?) \| (.*?) \| (.*) \|$", section, re.M
        ):
            usual = f"R{default[1:]}" if default.startswith("required") else f"Default: {default}"
            for name in re.findall(r"`([\w.]+)`", names):
                described[path + name] = f"{usual}. {meaning}"
    return described


if __name__ == "__main__":
    SHIPPED.write_text(generate(Path(sys.argv[1]).read_text(encoding="utf-8")), encoding="utf-8")
