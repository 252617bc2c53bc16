"""A machine's makeup: a fingerprint of what it was made from, to tell when that has changed.

Sizes and time limits are no part of it. Nor is anything of Hostler's own, and what is left at its
default is left out, so that a release which adds a key replaces no machine.
"""

import hashlib
import json
from collections.abc import Set

from msgspec import Struct
from msgspec.structs import fields

from hostler.core.model.pools import Pool
from hostler.core.model.settings import Config

_FORMAT = "1:"  # raise it whenever the same file would give another fingerprint


_OF_A_POOL = ("runner_group", "pre_runner_script", "cleanup_script", "user", "sudo", "docker")
_OF_AN_AGENT = ("image", "cpus", "memory_mib")
_OF_EC2 = ("launch_template", "ami", "instance_types", "subnets", "disk_gb", "markets", "tags")


def spec_hash(pool: Pool, provider: str, config: Config) -> str:
    """Of the machines that a provider would make for a pool now."""
    network = config.network
    parts = _chosen(pool, *_OF_A_POOL, "labels", "env") | _chosen(network, "ca_pem")
    parts["scopes"] = sorted(scope.path.lower() for scope in pool.scopes)
    if network.proxy:
        parts["proxy"] = [network.proxy.reveal(), *sorted(network.no_proxy)]
    if provider not in pool.providers:
        parts["unwanted"] = provider
    elif provider == "agents":
        # Only the agent in this file is known here; the pool's own keys overrule it.

        agent = config.agent
        own = _chosen(agent, *_OF_AN_AGENT) if agent and pool.agents.labels <= agent.labels else {}
        parts["agents"] = own | _chosen(pool.agents, *_OF_AN_AGENT, "labels")
    elif pool.ec2:
        parts["ec2"] = _chosen(pool.ec2, *_OF_EC2)
    return _FORMAT + hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def drifted(made: str, wanted: str) -> bool:
    """What another release recorded, in another format or not at all, proves no change."""
    return made.startswith(_FORMAT) and wanted.startswith(_FORMAT) and made != wanted


def _chosen(settings: Struct, *names: str) -> dict[str, object]:
    """Those not at their defaults. An order of preference makes no machine unfit."""
    return {
        field.name: sorted(value) if isinstance(value, tuple | Set) else value
        for field in fields(settings)
        if field.name in names and (value := getattr(settings, field.name)) != field.default
    }
