"""Which calls go through a proxy. The real runner has two rules for what is exempt.

| Rule         | For                               | Loopback | In `no_proxy`, these count    |
|--------------|-----------------------------------|----------|-------------------------------|
| The runner's | config.sh, tokens and updates     | exempt   | domains, with a port; `*`     |
| .NET's       | the broker, the run service, logs | is not   | whole hosts or addresses, and |
|              |                                   |          | domains with a leading dot    |

The first is src/Runner.Sdk/RunnerWebProxy.cs, which is never handed to RawHttpMessageHandler.cs.
"""

import base64
import os
from collections.abc import Callable
from urllib.parse import SplitResult, unquote, urlsplit

Rule = Callable[[SplitResult, list[str]], bool]

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def is_secure(address: SplitResult) -> bool:
    return address.scheme in ("https", "wss")


def proxy_for(address: SplitResult, exempt: Rule) -> SplitResult | None:
    """Refuse any way but loopback, so that no slip can send a token to the real GitHub."""
    url = _variable("https_proxy" if is_secure(address) else "http_proxy")
    entries = _variable("no_proxy").lower().replace(" ", "").split(",")
    proxy = None
    if url and not exempt(address, [entry for entry in entries if entry]):
        proxy = urlsplit(url if "//" in url else f"//{url}")
    if (proxy or address).hostname not in _LOOPBACK:
        raise ValueError(f"This stand-in connects to loopback only, not to {address.hostname}")
    return proxy


def runners_rule(address: SplitResult, no_proxy: list[str]) -> bool:
    host, own_port = address.hostname or "", address.port or (443 if is_secure(address) else 80)
    return host in _LOOPBACK or any(
        name == "*" or (f".{host}".endswith(f".{name.lstrip('.')}") and port in ("", str(own_port)))
        for name, _, port in (entry.partition(":") for entry in no_proxy)
        if not name.replace(".", "").isdecimal()
    )


def dotnets_rule(address: SplitResult, no_proxy: list[str]) -> bool:
    host = address.hostname or ""
    return any(f".{host}".endswith(e) if e.startswith(".") else host == e for e in no_proxy)


def credentials_for(proxy: SplitResult) -> dict[str, str]:
    if not proxy.username:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()
