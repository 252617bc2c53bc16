"""`[agent.proxmox]`, after checking. What is left empty is the driver's to choose."""

from msgspec import Struct

from hostler.core.model.secret import Secret


class ProxmoxSettings(Struct, frozen=True, kw_only=True):
    url: str  # no path, and no slash at the end
    token: Secret  # USER@REALM!ID=SECRET
    node: str
    fingerprint: str = ""  # SHA-256 of its certificate, in lower-case hex: trusted in place of a CA
    pool: str = ""
    storage: str = ""  # for full clones; without it they are linked
    ids: tuple[int, int] = (90_000, 90_999)  # the first and the last
    agent_address: str = ""  # this host's, as its VMs reach it
