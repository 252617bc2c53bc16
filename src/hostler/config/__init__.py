"""The configuration file, in all its spellings, into the core's types.

`schema` declares the keys, `reader` reads each one alone, and `resolve` settles what depends on
several. Loading reads files and the given environment; it writes nothing and contacts nothing.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hostler.config.alone import pools_alone
from hostler.config.errors import ConfigError, at, in_file
from hostler.config.files import parse_toml, read_text
from hostler.config.keys import keys_of
from hostler.config.pools import resolve_pools, resolve_scopes
from hostler.config.reader import Reader
from hostler.config.resolve import resolve, resolve_access, resolve_host
from hostler.config.schema import AccessKeys, File, HostFile
from hostler.core.model.pools import Pool
from hostler.core.model.settings import Config, HostConfig, ServerSettings

__all__ = ["ConfigError", "is_host_file", "load", "load_access", "load_host", "load_pools"]


def load(path: Path, environ: Mapping[str, str]) -> Config:
    with in_file(path):
        text = read_text(path)
        document = parse_toml(text)
        if _is_for_a_host(document):
            raise ConfigError(
                "is a host's file, for `hostler agent run`; a coordinator's also needs [github] "
                "and [[pools]]"
            )
        reader = Reader(path.parent.resolve(), environ)
        return resolve(reader.table(File, document), text, reader)


def load_host(path: Path, environ: Mapping[str, str] = os.environ) -> HostConfig:
    """A coordinator's file is refused: `serve` runs its agent, and two would fight over it."""
    with in_file(path):
        document = parse_toml(read_text(path))
        if keys := _coordinators_keys(document):
            raise ConfigError(
                "is for the coordinator, and `hostler serve` runs the [agent] of such a file "
                "itself; give a host a file of its own, with only state_dir, [network] and [agent]",
                key=keys[0],
            )
        if "agent" not in document:
            raise ConfigError(
                'is missing; add [agent] with a driver, such as "container"', key="agent"
            )
        reader = Reader(path.parent.resolve(), environ)
        return resolve_host(reader.table(HostFile, document), reader)


def is_host_file(path: Path) -> bool:
    """Whether it has `[agent]`, and nothing that only a coordinator reads."""
    with in_file(path):
        return _is_for_a_host(parse_toml(read_text(path)))


def load_access(path: Path, environ: Mapping[str, str]) -> tuple[Path, ServerSettings]:
    """`state_dir` and `[server]` alone, for a shell without GitHub's secrets or the TLS key."""
    with in_file(path):
        document = parse_toml(read_text(path))
        folder = path.parent.resolve()
        wanted = {name: document[name] for name in keys_of(AccessKeys) if name in document}
        return resolve_access(Reader(folder, environ).table(AccessKeys, wanted), folder)


def load_pools(path: Path, environ: Mapping[str, str] = os.environ) -> tuple[Pool, ...]:
    """The pools alone, to plan with but not to launch: they may lack scopes, scripts and images."""
    with in_file(path):
        text = read_text(path)
        document = pools_alone(parse_toml(text), environ)
        file = Reader(path.parent.resolve(), environ).table(File, document)
        with at("github"):
            scopes = resolve_scopes(file.github.scope, file)
        return resolve_pools(file, text, scopes)


def _is_for_a_host(document: dict[str, Any]) -> bool:
    return "agent" in document and not _coordinators_keys(document)


def _coordinators_keys(document: dict[str, Any]) -> list[str]:
    return [name for name in document if name in keys_of(File) and name not in keys_of(HostFile)]
