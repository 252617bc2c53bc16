"""Asking Proxmox what the token may do, so that no job is the first to find out."""

from hostler.agent.drivers.proxmox.api import Api
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.core.model.errors import Refused

# The token needs at least one privilege from each group.
_FOR_EVERY_CLONE = (
    ("VM.Allocate",),
    ("VM.Audit",),
    ("VM.PowerMgmt",),
    ("VM.Config.Options",),
    ("VM.GuestAgent.Unrestricted", "VM.Monitor"),  # the second is for servers before version 9
)


async def check_privileges(api: Api, own: ProxmoxSettings, template: int) -> set[str]:
    """Return the token's privileges on a new clone. Raise if it lacks any that all clones need."""
    held = await held_on_clones(api, own)
    where = f"/pool/{own.pool}" if own.pool else "/vms"
    missing = [
        f"{' or '.join(group)} on {where}" for group in _FOR_EVERY_CLONE if held.isdisjoint(group)
    ]
    if "VM.Clone" not in await _held_on(api, f"/vms/{template}"):
        missing.append(f"VM.Clone on /vms/{template}")
    if missing:
        raise Refused(f"the token lacks {', '.join(missing)}: grant that to it and to its user")
    return held


async def held_on_clones(api: Api, own: ProxmoxSettings) -> set[str]:
    held = await _held_on(api, f"/vms/{own.ids[0]}")
    return held | await _held_on(api, f"/pool/{own.pool}") if own.pool else held


async def _held_on(api: Api, path: str) -> set[str]:
    answer = await api.get(dict[str, dict[str, object]], "access/permissions", path=path)
    return set(answer.get(path, ()))
