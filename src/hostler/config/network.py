"""The proxy, with the usual variables folded in, and the certificates."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NoReturn

from yarl import URL

from hostler.config import addresses, values
from hostler.config.errors import ConfigError, at
from hostler.config.fields import Kind, List, Source, Table, Twinned, key
from hostler.config.files import read_text
from hostler.core.model.secret import Secret
from hostler.core.model.settings import Network
from hostler.core.network import is_loopback, proxy_for

_CERTIFICATE = re.compile(
    r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----"
)


def _read_ca_file(source: Source, text: str) -> str:
    return authorities(path) if (path := source.path(text)) else ""


class NetworkTable(Table):
    proxy: Annotated[Secret | None, Twinned(addresses.proxy_url)] = key(
        None,
        "An `http` or `https` URL, for Hostler and its machines. Jobs can read a password in it, "
        'unless you set `machine_proxy`. `""` means no proxy.',
        shown="`$https_proxy` (`$http_proxy` if `github.url` is `http`), then `$all_proxy`",
    )
    machine_proxy: Annotated[Secret | None, Twinned(addresses.proxy_url)] = key(
        None,
        'The proxy that machines and their jobs get, with any password. `""` means none. Only a '
        "coordinator reads it.",
        shown="`proxy`; one from the environment loses its user and password",
    )
    no_proxy: Annotated[tuple[str, ...] | None, List(values.words)] = key(
        None,
        "A list of hosts, domains and address ranges to reach directly. GitHub's runner heeds "
        "only the names, so `check` warns of addresses.",
        shown="`$no_proxy`",
    )
    ca_pem: Annotated[str, Kind(locate=_read_ca_file)] = key(
        "",
        "PEM certificates to trust as well as the system's. A macOS guest also needs them [in its "
        "image's keychain](agents.md).",
        name="ca_file",
    )


def resolve_network(table: NetworkTable, scheme: str, environ: Mapping[str, str]) -> Network:
    proxy = table.proxy or _proxy_from_variables(scheme, environ)
    no_proxy = table.no_proxy
    if no_proxy is None:
        _, listed = _first_variable(environ, "no_proxy")
        no_proxy = tuple(dict.fromkeys(listed.lower().replace(",", " ").split()))
    return Network(
        proxy=proxy if proxy.reveal() else None,
        no_proxy=no_proxy,
        ca_pem=table.ca_pem,
        machine_proxy=table.machine_proxy or (None if table.proxy else _without_login(proxy)),
    )


def withholds_login(table: NetworkTable, network: Network) -> bool:
    """Whether machines get the environment's proxy without the log-in that it may ask for."""
    return bool(network.machine_proxy) and not table.machine_proxy


def _without_login(proxy: Secret) -> Secret | None:
    """Return the proxy less its user and password, or None if it has neither."""
    if "@" not in proxy.reveal():
        return None
    return Secret(str(URL(proxy.reveal()).with_user(None)))


def check_private(url: str, network: Network) -> None:
    """Credentials may travel by http only within this host, or to a proxy that was chosen."""
    address = URL(url)
    if address.scheme == "https" or is_loopback(address.raw_host or ""):
        return
    try:
        direct = proxy_for(address, network) is None
    except UnicodeError:
        raise ConfigError(
            'has a host name that is not valid after its "xn--"; correct it'
        ) from None
    if direct:
        raise ConfigError(
            "would send credentials in the clear; use https (http is for loopback, or for a proxy "
            "with a no_proxy that leaves this address out)"
        )


def check_tls_pair(cert: Path, private_key: Path) -> None:
    def refuse_to_prompt() -> NoReturn:
        raise ConfigError("is encrypted; decrypt it with `openssl pkey`", key="tls_key")

    for name, path in (("tls_cert", cert), ("tls_key", private_key)):
        with at(name):
            read_text(path)  # OpenSSL does not say which of the two it could not open.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, private_key, refuse_to_prompt)
    except OSError:
        raise ConfigError(
            f"{cert} and {private_key} do not load as a pair; tls_cert must be a certificate and "
            "tls_key its own private key, both as PEM",
            key="tls_cert",
        ) from None


def _first_variable(environ: Mapping[str, str], *names: str) -> tuple[str, str]:
    """Find the first of these variables that has a value. Lower case comes first, as in curl."""
    spellings = (spelling for name in names for spelling in (name, name.upper()))
    found = ((name, environ[name]) for name in spellings if values.trim(environ.get(name, "")))
    return next(found, ("", ""))


def _proxy_from_variables(scheme: str, environ: Mapping[str, str]) -> Secret:
    name, url = _first_variable(environ, f"{scheme}_proxy", "all_proxy")
    try:
        return addresses.proxy_url(url)
    except ConfigError as error:
        raise ConfigError(
            f'the environment variable {name} {error.problem}; or set proxy = "" to ignore it',
            key="proxy",
        ) from None


def authorities(path: Path) -> str:
    """Read only a file's certificates: they go to every machine, and the file may hold a key."""
    pem = "".join(
        "\n".join(["-----BEGIN CERTIFICATE-----", *body.split(), "-----END CERTIFICATE-----\n"])
        for body in _CERTIFICATE.findall(read_text(path))
    )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise ConfigError(
            f"{path} holds no certificate, or a damaged one; give the authority's, as PEM"
        ) from None
    return pem
