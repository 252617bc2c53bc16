"""`[agent]`: its defaults by driver and host, its driver's table, and what it means for a pool."""

import os
import platform
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from hostler.agent.drivers.container.settings import ContainerSettings
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.agent.drivers.qemu.settings import QemuSettings
from hostler.agent.drivers.tart.settings import MAX_MACOS_GUESTS, TartSettings
from hostler.config import drivers
from hostler.config.errors import ConfigError, at
from hostler.config.schema import AgentTable, ContainerTable, ProxmoxTable, QemuTable, TartTable
from hostler.core.model.pools import Pool
from hostler.core.model.settings import AgentSettings
from hostler.providers.agents.settings import AgentNeeds

VM_DRIVERS = ("qemu", "tart", "proxmox")
_RUNNER_IMAGE = "ghcr.io/actions/actions-runner"
_PROXMOX_SLOTS = 4  # the node is another machine, so this one's CPUs say nothing
_GITHUBS_WORD_FOR = {
    "darwin": "macos",
    "x86_64": "x64",
    "aarch64": "arm64",
    "armv7l": "arm",
    "armv8l": "arm",
}
_IMAGE_IS_A = {"process": "folder", "qemu": "file"}  # to the others it is a name


Locate = Callable[[str], Path | None]


def resolve_agent(table: AgentTable, locate: Locate) -> AgentSettings:
    with at("agent"):
        if platform.system() == "Windows":
            raise ConfigError("Windows is not supported; run the agent on Linux or macOS")
        _check_sizes(table)
        return AgentSettings(
            driver=table.driver,
            labels=frozenset(_labels(table.driver) if table.labels is None else table.labels),
            slots=table.slots or _slots(table),
            image=_image(table, locate),
            cpus=table.cpus,
            memory_mib=table.memory,
            own=_own(table, locate),
        )


def why_not(agent: AgentSettings, pool: Pool) -> str:
    """What keeps this agent from a pool's machines, as far as the file shows; or nothing."""
    if missing := AgentNeeds.of(pool).labels - agent.labels:
        return f"lacks the labels {', '.join(sorted(missing))}"
    if agent.driver == "process" and pool.allow_public:
        return "may not serve allow_public, because the process driver is no security boundary"
    if agent.driver == "process" and pool.docker:
        return "cannot give jobs a Docker daemon of their own under the process driver"
    own = agent.own if isinstance(agent.own, ContainerSettings) else ContainerSettings()
    privileged = agent.driver == "container" and pool.docker and own.docker_needs_privileges
    if privileged and pool.allow_public:
        return "may not serve allow_public, because docker = true makes its containers privileged"
    return ""


def serves(agent: AgentSettings, pool: Pool) -> bool:
    return "agents" in pool.providers and not why_not(agent, pool)


def fit_image(pool: Pool, agent: AgentSettings, locate: Locate) -> Pool:
    """A pool's image is text for any agent's driver. Only this file's agent can make it a path."""
    if not serves(agent, pool):
        return pool
    if agent.driver in VM_DRIVERS and not (AgentNeeds.of(pool).image or agent.image):
        raise ConfigError(
            f"is missing; the {agent.driver} driver has no default, so set it here or as "
            "agent.image",
            key="agents.image",
        )
    if AgentNeeds.of(pool).image and agent.driver in _IMAGE_IS_A:
        with at("agents.image"):
            image = str(locate(AgentNeeds.of(pool).image))
        needs = structs.replace(AgentNeeds.of(pool), image=image)
        return structs.replace(pool, needs={**pool.needs, "agents": needs})
    return pool


def image_problem(driver: str, image: str) -> str:
    return _absence(image, _IMAGE_IS_A[driver]) if image and driver in _IMAGE_IS_A else ""


def _absence(path: str | Path, kind: str) -> str:
    exists = os.path.isdir if kind == "folder" else os.path.isfile  # Path's own can raise
    return "" if exists(path) else f"{path} is not a {kind}"


def _labels(driver: str) -> tuple[str, str]:
    host = (platform.system().lower(), platform.machine().lower())
    system, architecture = (_GITHUBS_WORD_FOR.get(word, word) for word in host)
    return {
        "process": (system, architecture),
        "tart": ("macos", "arm64"),
        "proxmox": ("linux", "x64"),
    }.get(driver, ("linux", architecture))


def _slots(table: AgentTable) -> int:
    by_cpus = max(2, int((os.cpu_count() or 0) / max(1, table.cpus or 1)))
    return {"tart": MAX_MACOS_GUESTS, "proxmox": _PROXMOX_SLOTS}.get(table.driver, by_cpus)


def _check_sizes(table: AgentTable) -> None:
    if table.driver == "process" and (table.cpus or table.memory):
        raise ConfigError(
            'cannot be limited by the process driver; remove it, or use driver = "container"',
            key="cpus" if table.cpus else "memory",
        )
    if table.driver in VM_DRIVERS and table.cpus and not table.cpus.is_integer():
        raise ConfigError("must be a whole number for a VM", key="cpus")


def _image(table: AgentTable, locate: Locate) -> str:
    if not table.image:
        return _RUNNER_IMAGE if table.driver == "container" else ""
    with at("image"):
        image = str(locate(table.image)) if table.driver in _IMAGE_IS_A else table.image
        if problem := image_problem(table.driver, image):
            raise ConfigError(f"{problem}; correct the path, or remove this key")
    return image


def _own(table: AgentTable, locate: Locate) -> object:
    for other in ("container", *VM_DRIVERS):
        if other != table.driver and getattr(table, other):
            raise ConfigError(
                f'would do nothing under the {table.driver} driver; set driver = "{other}", or '
                "remove this table",
                key=other,
            )
    with at(table.driver):
        if table.container:
            return _container(table.container, locate)
        if table.qemu:
            return _qemu(table.qemu, locate)
        if table.tart:
            return _tart(table.tart, locate)
        if table.proxmox:
            return _proxmox(table.proxmox)
        if table.driver == "proxmox":
            raise ConfigError("is missing; add [agent.proxmox] with url, token and node")
    return None


def _container(table: ContainerTable, locate: Locate) -> ContainerSettings:
    with at("mounts"):
        mounts = tuple(
            mount
            if drivers.is_volume(mount.source)
            else structs.replace(mount, source=str(locate(mount.source)))
            for mount in table.mounts
        )
    with at("socket"):
        socket = locate(table.socket)
    return ContainerSettings(
        socket=socket, network=table.network, runtime=table.runtime, pull=table.pull, mounts=mounts
    )


def _qemu(table: QemuTable, locate: Locate) -> QemuSettings:
    for key in ("firmware", "kernel", "initrd"):
        if (path := getattr(table, key)) and (problem := _absence(path, "file")):
            raise ConfigError(f"{problem}; correct the path, or remove this key", key=key)
    if (table.initrd or table.append) and not table.kernel:
        raise ConfigError(
            "is missing; initrd and append need it, so add it or drop them", key="kernel"
        )
    return QemuSettings(
        program=_program(table.program, locate),
        disk_gb=table.disk_gb,
        firmware=table.firmware,
        kernel=table.kernel,
        initrd=table.initrd,
        append=table.append,
        netdev_options=table.netdev_options,
        args=table.args,
    )


def _tart(table: TartTable, locate: Locate) -> TartSettings:
    program = _program(table.program, locate) or TartSettings().program
    return TartSettings(program=program, softnet=table.softnet, dirs=table.dirs)


def _proxmox(table: ProxmoxTable) -> ProxmoxSettings:
    if not table.token:
        raise ConfigError("is missing; add it, or token_file", key="token")
    return ProxmoxSettings(
        url=table.url,
        token=table.token,
        node=table.node,
        fingerprint=table.fingerprint,
        pool=table.pool,
        storage=table.storage,
        ids=table.ids,
        agent_address=table.agent_address,
    )


def _program(text: str, locate: Locate) -> str:
    """A bare name is left for PATH, as in a shell."""
    with at("program"):
        return str(locate(text)) if "/" in text else text
