"""Places that a machine may be allowed to reach, as a file or a coordinator writes them."""

import contextlib
import ipaddress
import re
from typing import NamedTuple

Subnet = ipaddress.IPv4Network | ipaddress.IPv6Network

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", re.ASCII)


class Destination(NamedTuple):
    where: Subnet | str  # A string is a host's name.
    port: int = 0  # Zero is every port.


def parse_destination(text: str) -> Destination:
    """Read a network, or a name or address with an optional port. Raise `ValueError` otherwise."""
    with contextlib.suppress(ValueError):
        return Destination(ipaddress.ip_network(text, strict=False))
    found = _HOST_AND_PORT.fullmatch(text.lower())
    if not found or not 0 < int(found[3] or 1) < 1 << 16:
        raise ValueError(text)
    host, port = found[1] or found[2], int(found[3] or 0)
    if found[1] or re.fullmatch(r"[0-9.]+", host):
        return Destination(ipaddress.ip_network(host), port)
    host.encode("idna")  # This refuses what no resolver would take, such as an empty label.
    return Destination(host, port)
