"""The network that QEMU makes up for a guest, and the firewall's rules for it."""

import ipaddress
import json
import re

from hostler.agent.destinations import Destination, Subnet
from hostler.agent.drivers import firewall
from hostler.agent.drivers.firewall import DNS_PORT, TCP, UDP, Interface, Rule
from hostler.agent.drivers.qemu.settings import QemuSettings
from hostler.core.model.errors import Refused

_NETWORK = "10.0.2.0/24"
_GATEWAY_HOST, _DNS_HOST, _MAILBOX_HOST = 2, 3, 100
_DHCP_PORT = 67


def _options(own: QemuSettings) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in ",".join(own.netdev_options).split(","))


def _network(own: QemuSettings) -> ipaddress.IPv4Network:
    text = _options(own).get("net", _NETWORK)
    try:
        # QEMU gives a bare address its class's mask, so one without a mask is refused too.
        network = ipaddress.IPv4Network(text, strict=False)
        network[_MAILBOX_HOST]
    except (ValueError, IndexError):
        raise Refused(
            f"agent.qemu.netdev_options has net={text}: give a /24 or more, as in net={_NETWORK}"
        ) from None
    return network


def _own_address(network: ipaddress.IPv4Network, host: int) -> ipaddress.IPv4Address:
    """QEMU puts its addresses at 2.2 and 2.3 of a network, as far as the mask leaves room."""
    return network[(0x200 | host) & int(network.hostmask)]


def mailbox_address(own: QemuSettings) -> str:
    """Return where a guest finds its mailbox. The address exists only inside its own QEMU."""
    return f"{_network(own)[_MAILBOX_HOST]}:80"


def filter_rules(own: QemuSettings, allowed: list[Destination], host: list[Interface]) -> bytes:
    """Return the file that `packet_filter` reads."""
    options, network = _options(own), _network(own)
    gateway = options.get("host") or _own_address(network, _GATEWAY_HOST)
    # QEMU takes addresses in its own networks to mean the host's loopback.
    made_up: list[Subnet] = [network]
    prefix = f"{options.get('ipv6-prefix', 'fec0::')}/{options.get('ipv6-prefixlen', 64)}"
    made_up.append(six := ipaddress.IPv6Network(options.get("ipv6-net", prefix), strict=False))
    if "ipv6-net" in options and "/" not in options["ipv6-net"]:
        made_up.append(six := six.supernet(new_prefix=64))

    services = [Rule(True, f"{each}/32", UDP, _DHCP_PORT) for each in (gateway, "255.255.255.255")]
    services += firewall.opening(options.get("dns") or _own_address(network, _DNS_HOST), DNS_PORT)
    services += firewall.opening(options.get("ipv6-dns") or six[_DNS_HOST], DNS_PORT)
    forwards = re.findall(r"guestfwd=(?:tcp)?:([\d.]*):(\d+)-", ",".join(own.netdev_options))
    for address, port in (mailbox_address(own).split(":"), *forwards):
        services.append(Rule(True, f"{address or _own_address(network, 4)}/32", TCP, int(port)))
    rules = [*services, *firewall.rules(allowed, host, made_up)]
    return json.dumps({"rules": rules, "replies": "hostfwd" in options}).encode()
