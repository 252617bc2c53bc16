"""Which calls go through a proxy (src/Runner.Sdk/RunnerWebProxy.cs)."""

import base64
import os
from urllib.parse import SplitResult, unquote, urlsplit

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def is_secure(address: SplitResult) -> bool:
    return address.scheme in ("https", "wss")


def proxy_for(address: SplitResult) -> SplitResult | None:
    """Refuse any way but loopback, so that no slip can send a token to the real GitHub."""
    proxy = _chosen_proxy(address)
    if (proxy or address).hostname not in _LOOPBACK:
        raise ValueError(f"This stand-in connects to loopback only, not to {address.hostname}")
    return proxy


def _chosen_proxy(address: SplitResult) -> SplitResult | None:
    proxy = _variable("https_proxy" if is_secure(address) else "http_proxy")
    exempt = any(_exempts(entry.strip(), address) for entry in _variable("no_proxy").split(","))
    if not proxy or exempt or address.hostname in _LOOPBACK:
        return None
    return urlsplit(proxy if "//" in proxy else f"//{proxy}")


def _exempts(entry: str, address: SplitResult) -> bool:
    """Only host names and their suffixes count. An address or a range is passed over."""
    name, _, port = entry.lower().partition(":")
    if not name or name.replace(".", "").isdecimal():
        return False
    host, own_port = address.hostname or "", address.port or (443 if is_secure(address) else 80)
    covered = host == name or host.endswith("." + name.removeprefix("."))
    return name == "*" or (covered and port in ("", str(own_port)))


def credentials_for(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()
