"""A way to read from GitHub, for a command that also works with no configuration at all."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from hostler.config import addresses, secrets
from hostler.config.errors import ConfigError, at, in_file
from hostler.config.files import parse_toml, read_text
from hostler.config.network import check_private, resolve_network
from hostler.config.reader import Reader
from hostler.config.schema import GitHubTable, NetworkTable
from hostler.core.model.settings import AppAuth, GitHubSettings, Network, TokenAuth

_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
_ADDRESSES = ("GH_HOST", "GITHUB_SERVER_URL")  # as `gh` and Actions set them
_UNNEEDED = ("scope", "webhook_secret", "webhook_secret_file")  # their variables may be unset


class GitHubAccess(NamedTuple):
    settings: GitHubSettings
    network: Network


def load_github(path: Path | None, environ: Mapping[str, str]) -> GitHubAccess:
    """`[github]` and `[network]` alone. The usual variables stand in for what the file lacks."""
    with in_file(path or Path("The environment")):
        document = parse_toml(read_text(path)) if path else {}
        reader = Reader(path.parent.resolve() if path else Path(), environ)
        with at("github"):
            keys = document.get("github", {})
            if isinstance(keys, dict):
                keys = {name: keys[name] for name in keys if name not in _UNNEEDED}
            table = reader.table(GitHubTable, keys)
        url, auth = table.url, _in_file(table)
        # The file's credentials go to the file's address, whatever the environment names.

        if not auth and "url" not in keys and (name := _first_set(_ADDRESSES, environ)):
            with at(name):
                url = addresses.github_url(environ[name])
        with at("network"):
            proxies = reader.table(NetworkTable, document.get("network", {}))
            network = resolve_network(proxies, urlsplit(url).scheme, environ)
        with at("github.url"):
            check_private(url, network)
        settings = GitHubSettings(url=url, auth=auth or _in_variables(environ), scopes=())
        return GitHubAccess(settings, network)


def _in_file(table: GitHubTable) -> AppAuth | TokenAuth | None:
    if table.app_id and table.private_key:
        return AppAuth(table.app_id, table.private_key)
    return TokenAuth(table.token) if table.token else None


def _in_variables(environ: Mapping[str, str]) -> TokenAuth:
    if not (name := _first_set(_TOKENS, environ)):
        raise ConfigError(
            "has no credentials for GitHub; set GITHUB_TOKEN to a token that can read Actions, "
            "such as the one that `gh auth token` prints"
        )
    with at(name):
        return TokenAuth(secrets.token(environ[name]), f"${name}")


def _first_set(names: tuple[str, ...], environ: Mapping[str, str]) -> str:
    return next((name for name in names if environ.get(name, "").strip()), "")
