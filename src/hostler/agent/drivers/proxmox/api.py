"""Proxmox's API: calls, tasks and the guest agent.

It answers nearly every failure with 500, so only the text tells one that will pass, `Unavailable`,
from one that will not, `Refused`.
"""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from hostler.agent.drivers.handover import Stopped
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.core.backoff import Exponential
from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.core.model.settings import Network
from hostler.core.network import proxy_for
from hostler.net.bodies import read_body
from hostler.net.tls import client_context

CALL_S = 40.0  # Proxmox's own proxy gives up after 30 s.
TASK_S = 120.0
EXEC_S = 30.0
POLL = Exponential(first_s=0.05, longest_s=1)
MAX_ERROR_CHARS = 1000

T = TypeVar("T")

_LOCKED = re.compile(r"is locked \(|can't lock file|got lock request timeout")
_PASSING = re.compile(r"q(mp|ga) command|got timeout|no quorum|checksum mismatch")


class Locked(Unavailable):
    """Another operation held a lock, so this one had no effect."""


class Taken(Refused):
    """The VM id is already in use."""


class CannotLink(Refused):
    """The template's storage, such as plain LVM, allows only full clones."""


class _Failure(msgspec.Struct):
    message: str = ""  # older servers have it only as the reason phrase
    errors: dict[str, str] = {}


class _Reply(msgspec.Struct):
    data: Any = None


class _Task(msgspec.Struct):
    status: str
    exitstatus: str = ""


class _Started(msgspec.Struct):
    pid: int


class _Exec(msgspec.Struct, rename="kebab"):
    exited: bool
    exitcode: int | None = None  # none if a signal ended it
    out_data: str = ""
    err_data: str = ""


@contextlib.asynccontextmanager
async def open_api(settings: ProxmoxSettings, network: Network) -> AsyncIterator["Api"]:
    proxy = proxy_for(URL(settings.url), network)
    trust = await asyncio.to_thread(_trust, settings, network)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust, limit=16),
        headers={"Authorization": f"PVEAPIToken={settings.token.reveal()}"},
        proxy=proxy.reveal() if proxy else None,
        timeout=aiohttp.ClientTimeout(total=CALL_S),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield Api(session, URL(settings.url))


def _trust(settings: ProxmoxSettings, network: Network) -> aiohttp.Fingerprint | ssl.SSLContext:
    if settings.fingerprint:
        return aiohttp.Fingerprint(bytes.fromhex(settings.fingerprint))
    # The authority that a cluster makes for itself may lack extensions that newer Pythons ask for.
    return client_context(network.ca_pem, strict=False)


class Api:
    def __init__(self, session: aiohttp.ClientSession, url: URL) -> None:
        self._session = session
        self._url = url

    async def get(self, kind: type[T], path: str, /, **query: Any) -> T:
        return _convert(await self.call("GET", path, **query), kind, path)

    async def call(self, method: str, path: str, /, **values: Any) -> Any:
        url, in_body = self._url / "api2/json" / path, method in ("POST", "PUT")
        try:
            async with self._session.request(
                method,
                url if in_body else url.with_query(values),
                json=values if in_body else None,
                allow_redirects=False,
            ) as response:
                body = await read_body(response, "Proxmox")
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error is not chained, because its cause holds the request's headers, and so the
            # token.
            raise self._unreachable(error) from None
        if response.status != 200:
            raise _refusal(f"{method} /{path}", response.status, response.reason or "", body)
        try:
            return msgspec.json.decode(body, type=_Reply).data
        except msgspec.DecodeError:
            raise Unavailable(f"{self._url} does not answer as Proxmox does") from None

    async def task(self, method: str, path: str, **values: Any) -> None:
        """Make a call that starts a task, and wait for the task to finish."""
        await self.finish(await self.call(method, path, **values), TASK_S)

    async def finish(self, upid: object, limit_s: float) -> None:
        if not (isinstance(upid, str) and (parts := re.fullmatch(r"UPID:([\w.-]+):[^/]+", upid))):
            raise Unavailable(f"Proxmox answered {upid!r:.100}, which is not a task")
        path, problem = f"nodes/{parts[1]}/tasks/{upid}/status", "it is still running"
        async for _ in _polls(limit_s):
            try:
                task = await self.get(_Task, path)
            except Unavailable as error:  # The task carries on, whether or not we can ask about it.
                problem = str(error)
                continue
            if task.status != "stopped":
                problem = "it is still running"
            elif task.exitstatus == "OK" or task.exitstatus.startswith("WARNINGS:"):
                return
            else:
                raise _by_text(f"Proxmox's task {upid} failed: {task.exitstatus}")
        raise Unavailable(f"Proxmox's task {upid} did not end within {limit_s:g} s: {problem}")

    async def shell(self, vm_path: str, script: str) -> str:
        """Run a script in a VM. Its status can be read only once, so a lost one means a rerun."""
        values = {"command": ["/bin/bash"], "input-data": script}
        reply = await self.call("POST", f"{vm_path}/agent/exec", **values)
        pid = _convert(reply, _Started, vm_path).pid
        async for _ in _polls(EXEC_S):
            result = await self.get(_Exec, f"{vm_path}/agent/exec-status", pid=pid)
            if result.exited and result.exitcode == 0:
                return _text(result.out_data)
            if result.exited:
                words = _text(result.err_data).strip()[-MAX_ERROR_CHARS:]
                raise Unavailable(words or f"a command in the VM exited with {result.exitcode}")
        raise Unavailable(f"a command in the VM did not end within {EXEC_S:g} s")

    def _unreachable(self, error: Exception) -> HostlerError:
        match error:
            case aiohttp.ServerFingerprintMismatch():
                return Refused(
                    f"{self._url} shows a certificate with the fingerprint {error.got.hex()}. "
                    "If that is its own, set agent.proxmox.fingerprint to it"
                )
            case aiohttp.ClientConnectorCertificateError():
                return Refused(
                    f"the certificate of {self._url} is not trusted ({error.certificate_error}): "
                    "set network.ca_file to its authority, or agent.proxmox.fingerprint"
                )
            case aiohttp.ClientConnectorError():
                cause = str(error)
            case _:  # The texts of other errors may quote the proxy's URL.
                cause = type(error).__name__
        return Unavailable(f"no answer from Proxmox at {self._url}: {cause}")


async def _polls(limit_s: float) -> AsyncIterator[None]:
    clock, delays = asyncio.get_running_loop().time, POLL.delays()
    give_up_at = clock() + limit_s
    while clock() < give_up_at:
        await asyncio.sleep(next(delays))
        yield


def _text(output: str) -> str:
    """Decode a command's output, which Proxmox sends as one character for each byte."""
    return output.encode("latin-1", "replace").decode(errors="replace")


def _convert(data: Any, kind: type[T], path: str) -> T:
    try:  # Convert loosely, because Proxmox sends numbers as text and booleans as numbers.
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Unavailable(f"cannot read Proxmox's answer for /{path}: {error}") from None


def _refusal(request: str, status: int, reason: str, body: bytes) -> HostlerError:
    try:
        failure = msgspec.json.decode(body, type=_Failure)
    except msgspec.DecodeError:
        failure = _Failure()
    details = (f"{name}: {problem.strip()}" for name, problem in failure.errors.items())
    words = " ".join([failure.message.strip() or reason, *details])[:MAX_ERROR_CHARS]
    text = f"Proxmox answered {request} with {status}: {words}"
    if status == 401:
        return Refused(f"{text}. Check agent.proxmox.token")
    if status == 403:
        return Refused(f"{text}. {_grant(words)}")
    if status > 501 or status == 429:
        return Unavailable(text)
    return _by_text(text, from_guest=status == 500 and "/agent/" in request)


def _grant(words: str) -> str:
    if found := re.search(r"\((/\S*), ([\w.|]+)\)", words):
        return f"Grant {found[2].replace('|', ' or ')} on {found[1]} to the token and to its user"
    # When any of several privileges would do, as for a clone, Proxmox names none of them.
    return "A clone needs VM.Clone on the template, and VM.Allocate on /vms or on its pool"


def _by_text(text: str, *, from_guest: bool = False) -> HostlerError:
    """Classify an error by its text.

    A guest agent fails in many ways while its VM boots, so only its known faults count as
    permanent.
    """
    if _LOCKED.search(text):
        return Locked(text)
    if "already exists" in text:
        return Taken(text)
    if "Linked clone feature is not supported" in text:
        return CannotLink(text)
    if re.search(r"VM \d+ (is )?not running", text):
        return Stopped(text)
    if "No QEMU guest agent configured" in text:
        return Refused(f"{text}. Turn it on in the template: qm set ID --agent 1")
    if re.search(r"guest-exec\S* has been disabled", text):
        return Refused(f"{text}. Allow guest-exec and guest-exec-status in the image's guest agent")
    if "guest agent is not running" in text:
        return Unavailable(f"{text}. If it never starts, install qemu-guest-agent in the image")
    return Unavailable(text) if from_guest or _PASSING.search(text) else Refused(text)
