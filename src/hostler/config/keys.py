"""What the schema says about each key, and what to tell someone whose key is not in it."""

import difflib
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple, get_args, get_origin

from msgspec import structs

from hostler.config.errors import ConfigError
from hostler.config.schema import File, Kind, Table

# Other programs' words for our keys, where spelling would not lead to them.

_ALSO_CALLED = {
    **dict.fromkeys(["tz", "zone"], "time_zone"),
    **dict.fromkeys(["start", "end", "from", "to", "until", "time", "times", "cron"], "hours"),
    **dict.fromkeys(["start_time", "end_time"], "hours"),
    **dict.fromkeys(["weekday", "weekdays", "days_of_week"], "days"),
    **dict.fromkeys(["environment", "envs", "env_vars", "variables", "vars"], "env"),
    "ec2": "standby",
    "pool": "pools",
}


class Key(NamedTuple):
    holds: Kind | type[Table]
    repeated: bool  # [[a_list_of_tables]]
    required: bool


@cache
def keys_of(table: type[Table]) -> dict[str, Key]:
    keys = {}
    for field in structs.fields(table):
        # The Kind of `Annotated[T, Kind]`, or the T of `T`, `T | None` and `tuple[T, ...]`.

        parts = get_args(field.type) or (field.type,)
        holds = parts[-1] if isinstance(parts[-1], Kind) else parts[0]
        keys[field.name] = Key(holds, get_origin(field.type) is tuple, field.required)
    return keys


def tables(table: type[Table] = File, path: str = "") -> Iterator[tuple[str, type[Table]]]:
    """Every table below this one, with its header."""
    for name, key in keys_of(table).items():
        if not isinstance(key.holds, Kind):
            yield (f"[[{path}{name}]]" if key.repeated else f"[{path}{name}]"), key.holds
            yield from tables(key.holds, f"{path}{name}.")


def stray(name: str, table: type[Table]) -> ConfigError:
    """The mistake of giving a table a key that it does not have."""
    shown = name if re.fullmatch(r"[\w-]{1,32}", name) else ascii(name[:12] + "...")
    if (meant := _ALSO_CALLED.get(name.lower())) in keys_of(table):
        return ConfigError(f"is not a known key; did you mean {meant}?", key=shown)
    homes = ["the top of the file, above every [table]"] if name in keys_of(File) else []
    homes += [header for header, other in tables() if name in keys_of(other)]
    if homes:
        return ConfigError(
            f"is not a key of this table; it belongs in {' or '.join(homes)}", key=shown
        )
    known = list(keys_of(table))
    if close := difflib.get_close_matches(name.lower(), known, n=1):
        return ConfigError(f"is not a known key; did you mean {close[0]}?", key=shown)
    return ConfigError(
        f"is not a known key; remove it, or use one of {', '.join(known)}", key=shown
    )
