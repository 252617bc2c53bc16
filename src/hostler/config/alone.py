"""A file cut down to its pools, for a command that runs no machine and has no secrets."""

from collections.abc import Mapping
from typing import Any

from hostler.config import variables
from hostler.config.keys import keys_of
from hostler.config.schema import File

_SPELLINGS = ("pools", "runners", "label_mappings")
# What machines are made from. These may name files and variables that only the coordinator has.

_OF_A_POOL = {
    *("pre_runner_script", "pre_runner_script_file", "cleanup_script", "cleanup_script_file"),
    *("runner_group", "user", "env"),
}
_OF_ITS_TABLES = {
    "agents": {"image", "cpus", "memory"},
    "ec2": {"ami", "instance_types", "subnets", "disk_gb", "tags"},
}


def pools_alone(document: dict[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    """Unknown keys and wrong shapes are left in, for the reader to refuse."""
    kept = _without(document, set(keys_of(File)).difference(_SPELLINGS))
    for spelling in _SPELLINGS:
        if isinstance(kept.get(spelling), list):
            kept[spelling] = [_pool(table) for table in kept[spelling]]
    if isinstance(github := document.get("github"), dict):
        where = {key: github[key] for key in ("url", "scope") if key in github}
        if all(name in environ for name in variables.names_in(str(where))):
            kept["github"] = where
    return kept


def _pool(table: object) -> object:
    if not isinstance(table, dict):
        return table
    kept = _without(table, _OF_A_POOL)
    for name, unneeded in _OF_ITS_TABLES.items():
        if isinstance(kept.get(name), dict):
            kept[name] = _without(kept[name], unneeded)
    if isinstance(kept.get("ec2"), dict):
        kept["ec2"]["launch_template"] = "unused"
    return kept


def _without(table: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}
