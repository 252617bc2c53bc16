"""`[agent.proxmox]`. What is left empty is the driver's to choose."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from hostler.agent.settings import DriverSettings
from hostler.config import addresses, secrets
from hostler.config.errors import ConfigError
from hostler.config.fields import Kind, Name, Twinned, key
from hostler.config.values import name, trim
from hostler.core.model.secret import Secret
from hostler.core.network import is_loopback

_PORT = 8006
_FIRST_VM_ID, _LAST_VM_ID = 100, 999_999_999


def proxmox_url(text: str) -> str:
    """Return the origin of a bare host, the API's address, or an address from the browser."""
    text = re.sub(r"(/api2(/json)?)?/?(#.*)?$", "", trim(text))
    url = addresses.split(text if "://" in text else f"https://{text}")
    if not url or url.username is not None or url.path:
        raise ConfigError('must be an address such as "https://pve.example.com:8006", with no user')
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise ConfigError("would send the token in the clear; use https")
    return (
        addresses.origin(url) if "://" in text or url.port else f"{addresses.origin(url)}:{_PORT}"
    )


def proxmox_token(text: str) -> Secret:
    text = re.sub(r"(?i)^\W*(authorization:\s*)?PVEAPIToken=", "", trim(text))
    token = secrets.token(text)
    if not re.fullmatch(r"[^:/]+@[\w.-]+![\w.-]+=.+", token.reveal()):
        raise ConfigError('must be the token\'s id, "=" and its secret: USER@REALM!NAME=SECRET')
    return token


def _pool(text: str) -> str:
    return "/".join(map(name, text.split("/")))  # Pools nest.


def proxmox_fingerprint(text: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[=:]|[:\s]", "", trim(text).lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ConfigError(
            "must be a SHA-256 fingerprint of 64 hex digits, as `pvenode cert info` prints it"
        )
    return digits


class _Range(Kind):
    shape, wanted = list[str | float] | str, "the first id and the last, such as [90000, 90999]"

    def texts(self, raw: Any, environ: Mapping[str, str]) -> Any:
        texts = super().texts(raw, environ)
        return texts if isinstance(texts, str) else "-".join(texts)


def _vm_ids(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9}) ?- ?([0-9]{1,9})", trim(text))
    if not found or not _FIRST_VM_ID <= int(found[1]) <= int(found[2]):
        raise ConfigError(f"must be {_Range.wanted}, from {_FIRST_VM_ID} to {_LAST_VM_ID}")
    return int(found[1]), int(found[2])


class ProxmoxSettings(DriverSettings):
    is_vm = True

    url: Annotated[str, Kind(proxmox_url)] = key(
        ...,
        '`"https://pve.example.com:8006"`. A bare host gets `https` and that port. `http` only '
        "for loopback.",
    )
    token: Annotated[Secret, Twinned(proxmox_token)] = key(
        ..., "An API token: `USER@REALM!NAME=SECRET`."
    )
    node: Name = key(..., "The node that runs the VMs.")
    fingerprint: Annotated[str, Kind(proxmox_fingerprint)] = key(
        "", "Its certificate's SHA-256, with or without colons, to trust in place of an authority."
    )
    pool: Annotated[str, Kind(_pool)] = key("", "The resource pool for clones.")
    storage: Name = key("", "Where to make full clones. Without it they are linked.")
    ids: Annotated[tuple[int, int], _Range(_vm_ids)] = key(
        (90_000, 90_999), "The first and last VM id to use."
    )
    agent_address: Annotated[str, Kind(addresses.host)] = key(
        "",
        "This host's name or address, as its VMs reach it.",
        shown="its address on the way to `url`",
    )

    @classmethod
    def default_labels(cls) -> tuple[str, ...]:
        return "linux", "x64"

    @classmethod
    def default_slots(cls, cpus: float | None) -> int:
        return 4  # The node is another machine, so this one's CPUs say nothing.


SETTINGS = ProxmoxSettings
