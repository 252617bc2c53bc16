"""Giving each clone rules in Proxmox's own firewall, which acts on the node, outside the VM."""

import asyncio
import ipaddress
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from yarl import URL

from hostler.agent.drivers import firewall
from hostler.agent.drivers.firewall import DNS_PORT, TCP, UDP, Allowances, Interface, Rule
from hostler.agent.drivers.proxmox.api import Api
from hostler.agent.drivers.proxmox.privileges import held_on_clones
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.agent.drivers.proxmox.templates import Config
from hostler.core.model.errors import Refused

# A node reads its rules every 10 s, and no call says that it has.
TAKES_EFFECT_S = 15.0

_PER_RULE = 10  # A rule's list of networks may have 512 characters.
_PROTOCOLS = {TCP: "tcp", UDP: "udp"}


class Firewall:
    def __init__(self, api: Api, own: ProxmoxSettings, allowances: Allowances) -> None:
        self._api = api
        self._own = own
        self._allowances = allowances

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
    ) -> None:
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
        # A VM learns its name servers by DHCP, so which they are is not known here.
        dns = [Rule(True, "", protocol, DNS_PORT) for protocol in (TCP, UDP)]
        # Proxmox puts each new rule first.
        for rule in reversed(list(_as_proxmox([*dns, *firewall.rules(allowed, host)]))):
            await self._api.call("POST", f"{path}/firewall/rules", **rule)
        options = {"enable": 1, "policy_in": "DROP", "dhcp": 1, "macfilter": 1, "radv": 0}
        await self._api.call("PUT", f"{path}/firewall/options", **options)

    async def _node_interfaces(self) -> list[Interface]:
        devices = await self._api.get(list[dict[str, Any]], f"nodes/{self._own.node}/network")
        found = (device.get(key) for device in devices for key in ("cidr", "cidr6"))
        return [ipaddress.ip_interface(each) for each in found if each]


def _cards(config: Config) -> dict[str, str]:
    """Return each network device's setting, with its firewall turned on."""
    return {
        key: re.sub(r",firewall=\w+", "", value) + ",firewall=1"
        for key, value in config.items()
        if re.fullmatch(r"net\d+", key)
    }


def _as_proxmox(rules: Sequence[Rule]) -> Iterator[dict[str, Any]]:
    """Join neighbours that differ only in their network, since each rule costs a call."""

    def kind(rule: Rule) -> tuple[bool, int, int, bool, bool]:
        return rule.allow, rule.protocol, rule.port, ":" in rule.network, bool(rule.network)

    for (allow, protocol, port, _, has_network), group in itertools.groupby(rules, kind):
        common = {"type": "out", "action": "ACCEPT" if allow else "REJECT", "enable": 1}
        if protocol:
            common |= {"proto": _PROTOCOLS[protocol], "dport": str(port)}
        networks = [rule.network for rule in group]
        for start in range(0, len(networks), _PER_RULE):
            destination = {"dest": ",".join(networks[start : start + _PER_RULE])}
            yield common | destination if has_network else common
