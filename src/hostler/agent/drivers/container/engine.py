"""Finding the container engine, and calling it. Podman serves Docker's API too."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from hostler.core.model.errors import Refused, Unavailable
from hostler.net.bodies import read_body

CALL_S = 120

_SYSTEM_SOCKETS = ("/var/run/docker.sock", "/run/podman/podman.sock")
_ROOTLESS_SOCKETS = ("docker.sock", "podman/podman.sock")
_START_IT = "start Docker or podman.socket, or set agent.container.socket"


class Rejected(Refused):
    """The engine's own error. Podman says 500 for much that is Docker's 400 or 409."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def find_socket(configured: Path | None) -> Path:
    if configured:
        return configured
    if host := os.environ.get("DOCKER_HOST"):
        if not host.startswith("unix://"):
            raise Refused(
                "DOCKER_HOST is not a unix:// address, and machines must be on the agent's own "
                "host: run the agent there, or set agent.container.socket"
            )
        return Path(host.removeprefix("unix://"))
    own = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    usual = [*(Path(own, name) for name in _ROOTLESS_SOCKETS), *map(Path, _SYSTEM_SOCKETS)]
    # A socket that we may not open is still chosen over none, because its error names the right
    # mend.
    for access in (os.W_OK, os.F_OK):
        for path in usual:
            if os.access(path, access):
                return path
    raise Refused(f"there is no container engine at {', '.join(map(str, usual))}: {_START_IT}")


@contextlib.asynccontextmanager
async def connect(socket: Path) -> AsyncIterator["Engine"]:
    # Connections are not limited, because each running machine holds one. They are not reused
    # either, because one that an engine's restart had closed would fail a call needlessly.
    connector = aiohttp.UnixConnector(str(socket), limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:
        version = await Engine(socket, session, "").json("GET", "/version")
        yield Engine(socket, session, f"/v{version['ApiVersion']}")


class Engine:
    def __init__(self, socket: Path, session: aiohttp.ClientSession, prefix: str) -> None:
        self.socket = socket
        self._session = session
        self._base = f"http://localhost{prefix}"

    async def json(self, method: str, path: str, **request: Any) -> Any:
        try:
            return msgspec.json.decode(await self.call(method, path, **request))
        except msgspec.DecodeError:
            raise Refused(f"{self.socket} does not speak Docker's API: {_START_IT}") from None

    async def call(self, method: str, path: str, **request: Any) -> bytes:
        async with self.stream(method, path, **request) as response:
            return await read_body(response, "the container engine")

    @contextlib.asynccontextmanager
    async def stream(
        self, method: str, path: str, *, limit_s: float | None = CALL_S, **request: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. The time limit covers the reading of it."""
        request |= {"timeout": aiohttp.ClientTimeout(total=limit_s), "allow_redirects": False}
        engine = f"the container engine at {self.socket}"
        try:
            async with self._session.request(method, self._base + path, **request) as response:
                if response.status >= 400:
                    raise Rejected(response.status, _message(await read_body(response, engine)))
                yield response
        except TimeoutError:
            raise Unavailable(f"{engine} did not finish {method} {path} in {limit_s} s") from None
        except aiohttp.ClientConnectorError as error:
            if isinstance(error.os_error, PermissionError):
                mend = "add the agent's user to the socket's group, or use a rootless engine"
                raise Refused(f"this user may not use {engine}: {mend}") from None
            why = error.os_error.strerror or error.os_error
            raise Unavailable(f"cannot reach {engine} ({why}): {_START_IT}") from None
        except aiohttp.ClientError as error:
            raise Unavailable(f"{engine} broke off {method} {path}: {error}") from None


def _message(body: bytes) -> str:
    with contextlib.suppress(msgspec.DecodeError, KeyError):
        return str(msgspec.json.decode(body, type=Mapping[str, Any])["message"])
    return body[:500].decode(errors="replace").strip()
