"""What a machine's container is made of, and how far that keeps a job from the host."""

import io
import tarfile
from importlib import resources
from pathlib import Path
from typing import Any

from hostler.agent.drivers.container.settings import ContainerSettings, Mount
from hostler.agent.link.messages import Docker, Shape
from hostler.core.model.errors import Refused

# These are paths inside a container.
HOME = "/var/lib/hostler"
MAILBOX = "/run/hostler"
RUNNERS = "/run/hostler-runners"
LOG_FILE = "/var/log/user-data.log"

MAX_PROCESSES = 16384  # Each thread counts as a process.
# Browsers crash with Docker's default of 64 MiB. Only the part in use takes memory.
SHARED_MEMORY_BYTES = 1 << 30

_INIT = resources.files(__package__).joinpath("init.sh").read_bytes()
_KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/run"), Path("/sys"))


def docker_support(own: ContainerSettings) -> Docker:
    if _shares_network(own):
        return "none"  # A daemon on a shared network would rewrite a firewall that is not its own.
    return "privileged" if own.docker_needs_privileges else "isolated"


def breach(own: ContainerSettings, private: list[Path]) -> str:
    """Say what lets a job reach the host or other jobs, or return "". This blocks."""
    if _shares_network(own):
        return f"network = {own.network!r} is not the machine's own"
    for mount in own.mounts:
        if not mount.read_only:
            return f"one job can write to {mount.source} what the next will read"
        if _is_path(mount) and _exposes(Path(mount.source).resolve(), private):
            return f"{mount.source} gives away the host, even read-only"
    return ""


def _exposes(source: Path, private: list[Path]) -> bool:
    """Whether mounting `source` exposes the host. Even read-only, sockets and secrets work."""
    guarded = [path.resolve() for path in (*private, *_KERNEL_FOLDERS)]
    return (
        any(source.is_relative_to(path) for path in guarded)
        or any(path.is_relative_to(source) for path in (*guarded, Path.home(), Path("/etc/shadow")))
        or source.is_socket()
    )


def _shares_network(own: ContainerSettings) -> bool:
    return own.network == "host" or own.network.startswith(("container:", "ns:"))


def _is_path(mount: Mount) -> bool:
    return mount.source.startswith("/")


def container(
    own: ContainerSettings, shape: Shape, mailbox: Path, runners: Path, *, selinux: bool
) -> dict[str, Any]:
    """Return the request that creates a container. Anyone who can list containers can read it."""
    if shape.docker and docker_support(own) == "none":
        raise Refused(f"docker = true cannot work with network = {own.network!r}: drop one")
    # Mount the socket's folder, not the socket, because a restarted agent makes a new socket.
    mounts = [Mount(str(mailbox), MAILBOX, read_only=True)]
    mounts += [Mount(str(runners), RUNNERS, read_only=True), *own.mounts]
    memory = (shape.memory_mib or 0) << 20
    return {
        "Image": shape.image,
        "User": "0:0",
        "WorkingDir": "/",
        "Entrypoint": ["bash", f"{HOME}/init.sh"],
        "Cmd": [f"{HOME}/user-data.sh", *["docker"] * shape.docker],
        "Healthcheck": {"Test": ["NONE"]},
        # Podman would wait out a gentler signal, even when it removes a container by force.
        "StopSignal": "SIGKILL",
        "Tty": True,  # With a terminal, the engine gives the output as plain text.
        # Docker's data needs a volume, because one overlay file system cannot hold another.
        "Volumes": {"/var/lib/docker": {}} if shape.docker else {},
        "HostConfig": {
            "NanoCpus": round((shape.cpus or 0) * 1e9),
            "Memory": memory,
            "MemorySwap": memory,
            "PidsLimit": MAX_PROCESSES,
            "ShmSize": SHARED_MEMORY_BYTES,
            "Mounts": [_mount(mount) for mount in mounts],
            "NetworkMode": own.network or "bridge",
            "Runtime": own.runtime,
            "Privileged": shape.docker and docker_support(own) == "privileged",
            # With raw sockets, a job could pose as its neighbours on the bridge.
            "CapDrop": [] if shape.docker else ["NET_RAW"],
            # SELinux lets no confined container connect to a socket of the host's.
            "SecurityOpt": ["label=disable"] if selinux else [],
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
        },
    }


def _mount(mount: Mount) -> dict[str, Any]:
    return {
        "Type": "bind" if _is_path(mount) else "volume",
        "Source": mount.source,
        "Target": mount.target,
        "ReadOnly": mount.read_only,
    }


def first_files(user_data: str) -> bytes:
    """Return a tar of the files that a container needs to start. Only root can read them."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in (("init.sh", _INIT), ("user-data.sh", user_data.encode())):
            member = tarfile.TarInfo(f"{HOME[1:]}/{name}")
            member.size, member.mode = len(content), 0o600
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()
