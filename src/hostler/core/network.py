"""Which addresses stay on this host, and which go through the proxy."""

import ipaddress
from collections.abc import Iterable
from contextlib import suppress

from yarl import URL

from hostler.core.model.secret import Secret
from hostler.core.model.settings import Network


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: URL, network: Network) -> Secret | None:
    return None if bypasses_proxy(url, network.no_proxy) else network.proxy


def bypasses_proxy(url: URL, no_proxy: Iterable[str]) -> bool:
    """Entries are "*", a domain with its subdomains and perhaps a port, an address or a network."""
    host = url.host or ""
    for entry in no_proxy:
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        domain = entry.lower().lstrip("*.")
        if entry == "*" or any(
            f".{name}".endswith(f".{domain}") for name in (host, f"{host}:{url.port}")
        ):
            return True
    return False
