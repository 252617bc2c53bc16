"""Giving each clone rules in Proxmox's own firewall, which acts on the node, outside the VM."""

import asyncio
import contextlib
import ipaddress
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from yarl import URL

from hostler.agent.destinations import Destination, Subnet
from hostler.agent.drivers import firewall
from hostler.agent.drivers.firewall import DNS_PORT, TCP, UDP, Allowances, Interface, Rule
from hostler.agent.drivers.proxmox.api import Api
from hostler.agent.drivers.proxmox.privileges import held_on_clones
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.agent.drivers.proxmox.templates import Config
from hostler.core.model.errors import Refused

# A node reads its rules every 10 s, and no call says that it has.
TAKES_EFFECT_S = 15.0
# The second file has the servers behind systemd-resolved.
PRINT_NAME_SERVERS = "cat /etc/resolv.conf /run/systemd/resolve/resolv.conf 2>/dev/null; true"

_PER_RULE = 10  # A rule's list of networks may have 512 characters.
_PROTOCOLS = {TCP: "tcp", UDP: "udp"}
_ANYWHERE = (ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0"))


class Firewall:
    def __init__(self, api: Api, own: ProxmoxSettings, allowances: Allowances) -> None:
        self._api = api
        self._own = own
        self._allowances = allowances
        self._name_servers: set[Subnet] = set()  # Earlier clones needed a rule for each of these.

    async def obstacle(self) -> str:
        """Say why clones cannot get rules that act, and the mend. Raise if that is unknown."""
        try:
            options = await self._api.get(dict[str, Any], "cluster/firewall/options")
            held = await held_on_clones(self._api, self._own)
        except Refused as error:
            return f"the state of Proxmox's firewall cannot be read ({error})"
        if not options.get("enable"):
            return (
                "Proxmox's firewall is off: turn it on under Datacenter > Firewall > Options, "
                "and restart the agent"
            )
        if "VM.Config.Network" not in held:
            return (
                "the token may not set a clone's firewall: grant it and its user "
                "VM.Config.Network, and restart the agent"
            )
        return ""

    async def confine(
        self, path: str, config: Config, endpoints: Sequence[str], mailbox: URL
    ) -> list[Rule]:
        """Put the rules ahead of any that came with the template. This may be repeated."""
        if not (cards := _cards(config)):
            raise Refused(
                "its only network is a PCI device, which Proxmox's firewall does not see: "
                'give the template a net0, or set agent.firewall to "external" or "off"'
            )
        await self._api.call("PUT", f"{path}/config", digest=config["digest"], **cards)
        agent = [f"{mailbox.host_subcomponent}:{mailbox.port}"] if mailbox.host else []
        allowed = await self._allowances.resolved([*endpoints, *agent])
        host = [*await asyncio.to_thread(firewall.host_interfaces), *await self._node_interfaces()]
        # A VM learns its name servers by DHCP. No allowed network opens the host, however wide.
        allowed += [Destination(each, DNS_PORT) for each in (*self._name_servers, *_ANYWHERE)]
        rules = firewall.rules(allowed, host)
        await self._prepend(path, rules)
        options = {"enable": 1, "policy_in": "DROP", "dhcp": 1, "macfilter": 1, "radv": 0}
        await self._api.call("PUT", f"{path}/firewall/options", **options)
        return rules

    async def open_name_servers(self, path: str, rules: Sequence[Rule], resolv_conf: str) -> bool:
        """Open those that `rules` close, and say if there were any. The VM must have run no job."""
        closed = {each for each in _name_servers(resolv_conf) if not _answers(each, rules)}
        self._name_servers |= closed
        await self._prepend(path, [r for each in closed for r in firewall.opening(each, DNS_PORT)])
        return bool(closed)

    async def _prepend(self, path: str, rules: Sequence[Rule]) -> None:
        for rule in reversed(list(_as_proxmox(rules))):  # Proxmox puts each new rule first.
            await self._api.call("POST", f"{path}/firewall/rules", **rule)

    async def _node_interfaces(self) -> list[Interface]:
        devices = await self._api.get(list[dict[str, Any]], f"nodes/{self._own.node}/network")
        found = (device.get(key) for device in devices for key in ("cidr", "cidr6"))
        return [ipaddress.ip_interface(each) for each in found if each]


def _name_servers(resolv_conf: str) -> Iterator[Subnet]:
    for address in re.findall(r"(?m)^nameserver\s+([\w:.]+)", resolv_conf):
        with contextlib.suppress(ValueError):
            if not (server := ipaddress.ip_network(address)).is_loopback:
                yield server


def _answers(name_server: Subnet, rules: Sequence[Rule]) -> bool:
    for rule in rules:
        if rule.port in (0, DNS_PORT) and name_server[0] in ipaddress.ip_network(rule.network):
            return rule.allow
    return True


def _cards(config: Config) -> dict[str, str]:
    """Return each network device's setting, with its firewall turned on."""
    return {
        key: re.sub(r",firewall=\w+", "", value) + ",firewall=1"
        for key, value in config.items()
        if re.fullmatch(r"net\d+", key)
    }


def _as_proxmox(rules: Sequence[Rule]) -> Iterator[dict[str, Any]]:
    """Join neighbours that differ only in their network, since each rule costs a call."""

    def kind(rule: Rule) -> tuple[bool, int, int, bool]:
        return rule.allow, rule.protocol, rule.port, ":" in rule.network

    for (allow, protocol, port, _), group in itertools.groupby(rules, kind):
        common = {"type": "out", "action": "ACCEPT" if allow else "REJECT", "enable": 1}
        if protocol:
            common |= {"proto": _PROTOCOLS[protocol], "dport": str(port)}
        networks = [rule.network for rule in group]
        for start in range(0, len(networks), _PER_RULE):
            yield common | {"dest": ",".join(networks[start : start + _PER_RULE])}
