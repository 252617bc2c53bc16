"""Machines' sizes and the drivers' own values. They are checked for shape: nothing is contacted."""

import re
from pathlib import PurePosixPath

from hostler.agent.drivers.container.settings import Mount
from hostler.config import secrets
from hostler.config.errors import ConfigError
from hostler.config.values import line, trim
from hostler.core.model.settings import Secret

MAX_CPUS = 1024
MIN_MEMORY_MIB, MAX_MEMORY_MIB = 16, 16 * 1024**2
_MIB_IN = {"m": 1, "g": 1024, "t": 1024**2}
_FIRST_VM_ID, _LAST_VM_ID = 100, 999_999_999
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,254}")
_MOUNT = re.compile(r"([^:]+):(/[^:]*)(?::(ro|rw))?")


def cpus(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", trim(text)) or not (
        0.01 <= float(trim(text)) <= MAX_CPUS
    ):
        raise ConfigError(f"must be a number from 0.01 to {MAX_CPUS}, such as 2 or 0.5")
    return float(trim(text))


def memory_mib(text: str) -> int:
    """Every unit is a power of 1024, as it is to Docker, QEMU and Proxmox."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s?([mgt])i?b?", trim(text).lower())
    if not found:
        raise ConfigError('must be an amount with its unit, such as "4GiB", "1.5G" or "512MB"')
    mib = round(float(found[1]) * _MIB_IN[found[2]])
    if not MIN_MEMORY_MIB <= mib <= MAX_MEMORY_MIB:
        raise ConfigError("must be from 16MiB to 16TiB; check its unit")
    return mib


def name(text: str) -> str:
    if not _NAME.fullmatch(trim(text)):
        raise ConfigError('must be a name of letters, digits, "-", "_" and "."')
    return trim(text)


def arguments(items: list[str]) -> tuple[str, ...]:
    """Case, order and repeats all matter to a program."""
    return tuple(map(line, items))


def engine_socket(text: str) -> str:
    text = line(text).removeprefix("unix://")  # as DOCKER_HOST spells it
    if "://" in text:
        raise ConfigError(
            "must be the path of a Unix socket; run the agent on the engine's own host"
        )
    return text


def mounts(items: list[str]) -> tuple[Mount, ...]:
    """A source is still as it was typed."""
    by_target: dict[str, Mount] = {}
    for place, item in enumerate(filter(None, map(line, items)), 1):
        found = _MOUNT.fullmatch(item)
        if not found or not found[2].strip("/"):
            raise ConfigError(
                f'item {place} must be "source:/target" or "source:/target:ro", where the source '
                "is a path or a volume's name"
            )
        target = str(PurePosixPath(found[2]))
        if target in by_target:
            raise ConfigError(f"item {place} has the target of an earlier one; remove one of them")
        by_target[target] = Mount(trim(found[1]), target, read_only=found[3] == "ro")
    return tuple(by_target.values())


def is_volume(source: str) -> bool:
    return bool(_NAME.fullmatch(source))


def proxmox_token(text: str) -> Secret:
    text = re.sub(r"(?i)^\W*(authorization:\s*)?PVEAPIToken=", "", trim(text))
    token = secrets.token(text)
    if not re.fullmatch(r"[^:/]+@[\w.-]+![\w.-]+=.+", token.reveal()):
        raise ConfigError('must be the token\'s id, "=" and its secret: USER@REALM!NAME=SECRET')
    return token


def proxmox_pool(text: str) -> str:
    return "/".join(map(name, text.split("/")))  # pools nest


def fingerprint(text: str) -> str:
    digits = re.sub(r"^sha-?256( fingerprint)?[=:]|[:\s]", "", trim(text).lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ConfigError(
            "must be a SHA-256 fingerprint of 64 hex digits, as `pvenode cert info` prints it"
        )
    return digits


def vm_ids(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,9}) ?- ?([0-9]{1,9})", trim(text))
    if not found or not _FIRST_VM_ID <= int(found[1]) <= int(found[2]):
        raise ConfigError(
            "must be the first id and the last, such as [90000, 90999], "
            f"from {_FIRST_VM_ID} to {_LAST_VM_ID}"
        )
    return int(found[1]), int(found[2])
