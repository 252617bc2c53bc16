"""Pulling images, with the credentials that `docker login` keeps."""

import asyncio
import base64
import contextlib
import os
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct

from hostler.agent.drivers.container.engine import Engine
from hostler.agent.tasks import SingleFlight
from hostler.core.model.errors import HostlerError, Refused

PULL_S = 20 * 60
HELPER_S = 30

_HUB = "https://index.docker.io/v1/"  # `docker login` files Docker Hub under this name.
_HUB_HOSTS = ("docker.io", "index.docker.io", "registry-1.docker.io")

log = structlog.get_logger()


class _ErrorDetail(Struct):
    message: str = "the engine gave no reason"


class _Progress(Struct, rename="camel"):
    error_detail: _ErrorDetail | None = None
    error: str = ""  # Docker's API deprecates this from 1.48, and Podman leaves it out from 1.52.


class _Login(Struct):
    auth: bytes = b""  # USER:PASSWORD
    identitytoken: str = ""


class _DockerConfig(Struct, rename="camel"):
    auths: dict[str, _Login] = {}
    cred_helpers: dict[str, str] = {}
    creds_store: str = ""


class _HelperAnswer(Struct, rename="pascal"):
    username: str
    secret: str


class Pulls:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running = SingleFlight[None]()

    async def pull(self, image: str) -> None:
        """Join the pull of this image, or start one. It outlives a caller who gives up."""
        await self._running.join(image, lambda: self._pull(image))

    async def close(self) -> None:
        await self._running.close()

    async def _pull(self, image: str) -> None:
        log.info("pulling an image", image=image)
        # With neither a tag nor a digest, the engine would pull every tag.
        params = {"fromImage": image if ":" in image.rpartition("/")[2] else f"{image}:latest"}
        try:
            login = msgspec.json.encode(await credentials(image))
            headers = {"X-Registry-Auth": base64.urlsafe_b64encode(login).decode()}
            async with self._engine.stream(
                "POST", "/images/create", params=params, headers=headers, limit_s=PULL_S
            ) as response:
                # A pull that fails after it has begun still has status 200, so read its messages.
                async for line in response.content:
                    if line.strip() and (error := _error_in(line)):
                        raise Refused(error)
        except HostlerError as error:
            raise Refused(f"could not pull {image}: {error}") from None


def _error_in(line: bytes) -> str:
    try:
        progress = msgspec.json.decode(line, type=_Progress)
    except msgspec.DecodeError as error:
        return f"the engine's answer is unreadable ({error})"
    return progress.error_detail.message if progress.error_detail else progress.error


async def credentials(image: str) -> dict[str, str]:
    """Return the login for an image's registry as the engine takes it. It is empty for none."""
    first, slash, _ = image.partition("/")
    names_host = slash and ("." in first or ":" in first or first == "localhost")
    server = _server(first) if names_host else _HUB
    config = await asyncio.to_thread(_docker_config)
    helpers = {_server(key): helper for key, helper in config.cred_helpers.items()}
    if helper := helpers.get(server, config.creds_store):
        return await _ask(f"docker-credential-{helper}", server)
    login = {_server(key): login for key, login in config.auths.items()}.get(server, _Login())
    if login.identitytoken:
        return {"serveraddress": server, "identitytoken": login.identitytoken}
    user, _, password = login.auth.decode(errors="replace").partition(":")
    return {"serveraddress": server, "username": user, "password": password} if user else {}


def _server(address: str) -> str:
    host = address.split("://")[-1].partition("/")[0]
    return _HUB if host in _HUB_HOSTS else host


def _docker_config() -> _DockerConfig:
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        return msgspec.json.decode(path.read_bytes().strip() or b"{}", type=_DockerConfig)
    except FileNotFoundError:
        return _DockerConfig()
    except (OSError, msgspec.DecodeError) as error:
        raise Refused(f"cannot read the logins in {path} ({error}): mend or remove it") from None


async def _ask(program: str, server: str) -> dict[str, str]:
    pipe = asyncio.subprocess.PIPE
    try:
        helper = await asyncio.create_subprocess_exec(
            program, "get", stdin=pipe, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        mend = "install it, or take it out of Docker's config.json"
        raise Refused(f"cannot run {program} ({error.strerror}): {mend}") from None
    try:
        out, err = await asyncio.wait_for(helper.communicate(server.encode()), HELPER_S)
    except TimeoutError:
        raise Refused(f"{program} did not answer in {HELPER_S} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            helper.kill()
    if helper.returncode:
        if b"credentials not found" in out:
            return {}
        raise Refused(f"{program} failed: {(err or out)[-500:].decode(errors='replace').strip()}")
    try:
        answer = msgspec.json.decode(out, type=_HelperAnswer)
    except msgspec.DecodeError as error:
        raise Refused(f"{program} gave no login: {error}") from None
    if answer.username == "<token>":
        return {"serveraddress": server, "identitytoken": answer.secret}
    return {"serveraddress": server, "username": answer.username, "password": answer.secret}
