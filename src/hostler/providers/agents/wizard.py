"""What `hostler init` asks and writes for hosts that will join later."""

from urllib.parse import urlsplit

from hostler.config import addresses
from hostler.config.errors import ConfigError
from hostler.config.prompts import Asker, Key, Setup

_COMMANDS = {"agent token": "in another shell, for each host: see docs/agents.md"}


def ask(asker: Asker, public_url: str) -> Setup:
    """Hosts dial the address that GitHub posts to, if there is one."""
    if public_url:
        return Setup(commands=_COMMANDS)
    address = asker.ask("server-url", "This machine's name or address, as hosts reach it", _address)
    url = urlsplit(address)
    everywhere = "[::]" if ":" in (url.hostname or "") else ""
    server = [
        Key("url", address, "hosts dial this"),
        Key("listen", f"{everywhere}:{url.port or 443}"),
        Key("tls", "self-signed", "a host's token pins the certificate"),
    ]
    return Setup(tables={"server": server}, commands=_COMMANDS)


def _address(text: str) -> str:
    url = urlsplit(addresses.server_url(text if "://" in text else f"https://{text}"))
    if url.scheme != "https" or url.path:
        raise ConfigError('must be https with no path, such as "https://ci.example.com:8443"')
    return url.geturl() if "://" in text or url.port else f"{url.geturl()}:8443"
