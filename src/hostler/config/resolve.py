"""From the file's tables to the core's settings: defaults, and rules that span several keys."""

from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs

from hostler.config import addresses
from hostler.config.agent import resolve_agent
from hostler.config.errors import ConfigError, at
from hostler.config.network import check_private, check_tls_pair, resolve_network
from hostler.config.pools import resolve_pools, resolve_scopes, servable
from hostler.config.reader import Reader
from hostler.config.schema import AccessKeys, File, GitHubTable, HostFile, StoreTable
from hostler.config.warnings import warnings_about, warnings_about_host
from hostler.core.model.settings import (
    AppAuth,
    AwsSettings,
    Config,
    GitHubSettings,
    HostConfig,
    ServerSettings,
    StoreSettings,
    Timing,
    TokenAuth,
)

_POLL_WITHOUT_WEBHOOKS_S = 5
_STATE_DIR = ".hostler"


def resolve_access(keys: AccessKeys, folder: Path) -> tuple[Path, ServerSettings]:
    table = keys.server
    if table.tls and (table.tls_cert or table.tls_key):
        raise ConfigError(
            "is given as well as a certificate of your own; keep it, or tls_cert and tls_key",
            key="server.tls",
        )
    if bool(table.tls_cert) != bool(table.tls_key):
        missing = "server.tls_key" if table.tls_cert else "server.tls_cert"
        raise ConfigError("is missing; give both tls_cert and tls_key, or neither", key=missing)
    if (table.tls or table.tls_cert) and (table.replica_url or "").startswith("http://"):
        raise ConfigError("must be https, as the listener is", key="server.replica_url")
    admin, reader = table.admin_token, table.read_token
    if admin and reader and admin.reveal() == reader.reveal():
        raise ConfigError("is the same as admin_token; give it its own", key="server.read_token")
    host, port = table.listen
    address = addresses.host_and_port(addresses.LOOPBACK_FOR.get(host, host), port)
    server = ServerSettings(
        host=host,
        port=port,
        url=table.url or f"{'https' if table.tls or table.tls_cert else 'http'}://{address}",
        replica_url=table.replica_url or "",
        admin_token=table.admin_token,
        read_token=table.read_token,
        tls_cert=table.tls_cert,
        tls_key=table.tls_key,
        self_signed=table.tls == "self-signed",
    )
    return keys.state_dir or folder / _STATE_DIR, server


def resolve_host(file: HostFile, reader: Reader) -> HostConfig:
    with at("network"):
        network = resolve_network(file.network, "https", reader.environ)
    agent = resolve_agent(file.agent, reader.path)
    return HostConfig(
        state_dir=file.state_dir or reader.folder / _STATE_DIR,
        network=network,
        agent=agent,
        warnings=warnings_about_host(agent),
    )


def resolve(file: File, text: str, reader: Reader) -> Config:
    state_dir, server = resolve_access(file, reader.folder)
    if server.tls_cert and server.tls_key:
        with at("server"):
            check_tls_pair(server.tls_cert, server.tls_key)
    with at("network"):
        network = resolve_network(file.network, urlsplit(file.github.url).scheme, reader.environ)
    with at("github.url"):
        check_private(file.github.url, network)
    with at("github"):
        auth = _auth(file.github)
        scopes = resolve_scopes(file.github.scope, file)
    agent = resolve_agent(file.agent, reader.path) if file.agent else None
    pools = resolve_pools(file, text, scopes, lambda pool: servable(pool, file, agent, reader.path))
    config = Config(
        name=file.name,
        state_dir=state_dir,
        server=server,
        github=GitHubSettings(
            url=file.github.url,
            auth=auth,
            scopes=tuple(dict.fromkeys([*scopes, *(s for pool in pools for s in pool.scopes)])),
            set_scopes=frozenset(pool.scopes[0] for pool in pools if pool.scale_set),
            webhook_secret=file.github.webhook_secret,
        ),
        network=network,
        store=_store(file.store),
        aws=AwsSettings(region=file.aws.region),
        timing=_timing(file),
        agent=agent,
        pools=pools,
    )
    return structs.replace(config, warnings=warnings_about(config))


def _auth(table: GitHubTable) -> AppAuth | TokenAuth:
    if table.token and (table.app_id or table.private_key):
        raise ConfigError(
            "is given as well as an App; keep it, or app_id and private_key", key="token"
        )
    if table.token:
        return TokenAuth(table.token)
    if table.app_id and table.private_key:
        return AppAuth(table.app_id, table.private_key)
    if table.app_id:
        raise ConfigError("is missing; an App needs it, or private_key_file", key="private_key")
    if table.private_key:
        raise ConfigError("is missing; add the App ID from the App's settings", key="app_id")
    raise ConfigError("has no credentials; set app_id and private_key_file, or token")


def _store(table: StoreTable) -> StoreSettings:
    if table.table and table.kind != "dynamodb":
        raise ConfigError(
            'is only for DynamoDB; add kind = "dynamodb", or remove it', key="store.table"
        )
    return StoreSettings(
        kind=table.kind, table=table.table or StoreSettings().table, retention_s=table.retention
    )


def _timing(file: File) -> Timing:
    usual_poll_s = Timing().poll_s if file.github.webhook_secret else _POLL_WITHOUT_WEBHOOKS_S
    return Timing(
        reconcile_s=file.timing.reconcile,
        poll_s=file.timing.poll or usual_poll_s,
        sweep_s=file.timing.sweep,
        orphan_grace_s=file.timing.orphan_grace,
        heartbeat_s=file.timing.heartbeat,
        watchdog_s=file.timing.watchdog,
    )
