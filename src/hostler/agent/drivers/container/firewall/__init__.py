"""A container's firewall: rules inside its own network namespace, which it has no right to alter.

A short-lived helper container joins that namespace with NET_ADMIN, and loads them. So the agent
needs no privileges, and the host's own firewall is left alone. The machine waits at `gate.sh` until
it sees the rules act, so one whose helper never came runs nothing.

Routing rules would be simpler to load, but a socket that is bound to a device gets past them.
"""

import asyncio
import contextlib
import ipaddress
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hostler.agent.destinations import Subnet
from hostler.agent.drivers.firewall import FRESH_S, Allowances, Interface, host_interfaces, rules

GATE = resources.files(__package__).joinpath("gate.sh").read_bytes()

_LOAD = resources.files(__package__).joinpath("load.py").read_text("utf-8")
_SURVEY = resources.files(__package__).joinpath("survey.py").read_text("utf-8")
# On a network of the operator's, the engine's resolver asks these servers from inside the machine.
_RESOLVERS = (Path("/etc/resolv.conf"), Path("/run/systemd/resolve/resolv.conf"))

# This runs Python with some arguments in a helper that has this `HostConfig`, and gives its output.
RunHelper = Callable[[Sequence[str], dict[str, Any]], Awaitable[str]]


class Firewall:
    def __init__(self, allowances: Allowances, *, rootless: bool) -> None:
        self._allowances = allowances
        self._rootless = rootless
        self._surveyed: tuple[float, list[Interface]] = (0.0, [])

    async def load(
        self, container: dict[str, Any], endpoints: tuple[str, ...], run: RunHelper
    ) -> None:
        """Load the rules of a container that has just started, as the engine describes it."""
        subnets = list(_subnets(container))
        host = await asyncio.to_thread(host_interfaces)
        # An agent that is in a container itself has not the addresses of the engine's host.
        if not (self._rootless or _gateways(container) & {str(each.ip) for each in host}):
            host += await self._survey(run)
        ordered = rules(await self._allowances.resolved(endpoints), host, subnets)
        resolvers = await asyncio.to_thread(_host_resolvers)
        joined = {"NetworkMode": f"container:{container['Id']}", "CapAdd": ["NET_ADMIN"]}
        await run([_LOAD, json.dumps(ordered), resolvers], joined)

    async def _survey(self, run: RunHelper) -> list[Interface]:
        now = asyncio.get_running_loop().time()
        if self._surveyed[0] <= now:
            output = await run([_SURVEY], {"NetworkMode": "host", "UsernsMode": "host"})
            # Podman's log breaks a line wherever a read of the terminal ended.
            found = json.loads("".join(output[output.rfind("[") :].split()))
            self._surveyed = (now + FRESH_S, [ipaddress.ip_interface(each) for each in found])
        return self._surveyed[1]


def _attachments(container: dict[str, Any]) -> list[dict[str, Any]]:
    return list((container["NetworkSettings"].get("Networks") or {}).values())


def _gateways(container: dict[str, Any]) -> set[str]:
    return {each.get("Gateway", "") for each in _attachments(container)}


def _subnets(container: dict[str, Any]) -> Iterator[Subnet]:
    keys = (("IPAddress", "IPPrefixLen"), ("GlobalIPv6Address", "GlobalIPv6PrefixLen"))
    for each in _attachments(container):
        for address, bits in keys:
            if each.get(address) and each.get(bits):
                yield ipaddress.ip_network((each[address], each[bits]), strict=False)


def _host_resolvers() -> str:
    lines = []
    for path in _RESOLVERS:
        with contextlib.suppress(OSError):
            lines += path.read_text(errors="replace").splitlines()
    return "\n".join(line for line in lines if line.startswith("nameserver"))
