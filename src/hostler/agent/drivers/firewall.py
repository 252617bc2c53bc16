"""What a machine may reach, as one list of rules that each driver enforces in its own way.

The first rule that matches a packet's destination decides, and a packet that matches none passes.
"""

import asyncio
import ipaddress
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import psutil
import structlog

from hostler.agent.destinations import Destination, Subnet, parse_destination

Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface

TCP, UDP = socket.IPPROTO_TCP, socket.IPPROTO_UDP
DNS_PORT = 53
RESOLVE_S = 5
FRESH_S = 60  # A name's addresses are used for this long before it is resolved again.
MAX_NAMES = 256

# Allowing a network opens none of these. Only an entry for one exact address does.
_NEVER = (
    *("0.0.0.0/8", "127.0.0.0/8", "::/64"),  # the host itself, and IPv4 written as IPv6
    *("169.254.0.0/16", "fe80::/10"),  # link-local, where most clouds have their metadata
    *("100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/32"),  # Alibaba's, Azure's and AWS's
    *("224.0.0.0/4", "255.255.255.255/32", "ff00::/8"),  # multicast and broadcast
)
_PRIVATE = (
    *("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16"),
    *("198.18.0.0/15", "240.0.0.0/4", "64:ff9b:1::/48", "fc00::/7", "fec0::/10"),
)

log = structlog.get_logger()


class Rule(NamedTuple):
    allow: bool
    network: str
    protocol: int = 0  # Zero is every protocol. A rule with a port has one.
    port: int = 0


def opening(network: object, port: int = 0) -> list[Rule]:
    """Allow a network or an address, on one port of TCP and UDP or else altogether."""
    subnet = str(ipaddress.ip_network(str(network)))
    return [Rule(True, subnet, each, port) for each in ((TCP, UDP) if port else (0,))]


def rules(
    allowed: Iterable[Destination], host: Sequence[Interface], machines: Iterable[Subnet] = ()
) -> list[Rule]:
    """Order the rules. `allowed` has no names, and `machines` is where a machine's peers are."""
    exact: list[Rule] = []
    wide: list[Rule] = []
    for where, port in allowed:
        assert not isinstance(where, str)
        (exact if where.num_addresses == 1 else wide).extend(opening(where, port))
    never = [*_NEVER, *(each.ip for each in host), *machines]
    # The host's own networks are closed even if their addresses are public, as IPv6's usually are.
    # That also covers the temporary addresses which the host takes later.
    nearby = [*_PRIVATE, *(each.network for each in host)]
    return list(dict.fromkeys([*exact, *_closing(never), *wide, *_closing(nearby)]))


def _closing(networks: Iterable[object]) -> list[Rule]:
    subnets = [ipaddress.ip_network(str(each)) for each in networks]
    four = ipaddress.collapse_addresses(each for each in subnets if each.version == 4)
    six = ipaddress.collapse_addresses(each for each in subnets if each.version == 6)
    return [Rule(False, str(each)) for each in (*four, *six)]


def host_interfaces() -> list[Interface]:
    """Return this host's addresses, each with its network. This blocks."""
    found = []
    for addresses in psutil.net_if_addrs().values():
        for each in addresses:
            if each.family in (socket.AF_INET, socket.AF_INET6):
                address = ipaddress.ip_address(each.address.partition("%")[0])
                bits = int(ipaddress.ip_address(each.netmask or "0.0.0.0")).bit_count()
                found.append(ipaddress.ip_interface((address, bits or address.max_prefixlen)))
    return found


class Allowances:
    """The addresses behind `agent.firewall_allow`, and behind what a coordinator names."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = tuple(entries)
        self._known: dict[str, tuple[float, list[Subnet]]] = {}

    async def resolved(self, endpoints: Iterable[str]) -> list[Destination]:
        entries = [parse_destination(each) for each in (*self._entries, *endpoints)]
        found = await asyncio.gather(*(self._networks(each.where) for each in entries))
        # A machine's loopback is its own, so naming one never opens the host's.
        return [
            Destination(network, entry.port)
            for entry, networks in zip(entries, found, strict=True)
            for network in networks
            if not (network.is_loopback or network.is_unspecified)
        ]

    async def _networks(self, where: Subnet | str) -> list[Subnet]:
        if not isinstance(where, str):
            return [where]
        loop = asyncio.get_running_loop()
        good_until, networks = self._known.get(where, (0.0, []))
        if good_until <= loop.time():
            try:
                async with asyncio.timeout(RESOLVE_S):
                    answers = await loop.getaddrinfo(where, None, type=socket.SOCK_STREAM)
                networks = [ipaddress.ip_network(each[4][0]) for each in answers]
            except OSError as error:
                # The last answer stands, since a resolver's bad minute should cut off no job.
                log.warning("cannot resolve a name that jobs may reach", name=where, why=str(error))
            self._known[where] = (loop.time() + FRESH_S, networks)
        if len(self._known) > MAX_NAMES:
            del self._known[next(iter(self._known))]
        return networks
