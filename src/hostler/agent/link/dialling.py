"""A host's calls to its coordinator: the proxy, trust, and what to say when they fail."""

import contextlib
import errno
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import aiohttp
import msgspec
from msgspec import Struct
from yarl import URL

from hostler import __version__
from hostler.agent.link import trust, websocket
from hostler.agent.link.channel import Channel
from hostler.agent.link.joining import (
    JOIN_PATH,
    LINK_PATH,
    PROCESS_HEADER,
    VERSION_HEADER,
    Address,
    Join,
    Welcome,
)
from hostler.agent.link.local_network import consent_advice
from hostler.core.model.errors import HostlerError, NotMember, Refused, Unavailable
from hostler.core.model.settings import Network
from hostler.core.network import proxy_for
from hostler.net.bodies import read_up_to

TIMEOUT_S = 30
_MAX_REPLY_BYTES = 4096
_PROXY_MEND = (
    "Check server.url; and that any proxy there strips its path prefix and passes WebSockets."
)


class Revoked(NotMember):
    """The coordinator has said that it will never take this credential again."""


class Occupied(Refused):
    """The coordinator takes the credential, but an agent is already using it."""


class _Refusal(Struct):
    error: str
    revoked: bool = False


class Dialler:
    def __init__(self, session: aiohttp.ClientSession, address: Address, network: Network) -> None:
        self._session = session
        self._url = address.url
        # Plain HTTP is let through on loopback because it stays on this host.
        direct = address.plain and address.loopback
        proxy = None if direct else proxy_for(URL(address.url), network)
        self._proxy = proxy.reveal() if proxy else None

    async def join(self, secret: str, request: Join) -> Welcome:
        with self._explaining():
            async with self._session.post(
                self._url + JOIN_PATH,
                headers={"Authorization": f"Bearer {secret}"},
                json=msgspec.to_builtins(request),
                proxy=self._proxy,
            ) as response:
                body = await _body(response)
        try:
            return msgspec.json.decode(body, type=Welcome)
        except ValueError:
            raise Refused(f"What answers at {self._url} is not Hostler. {_PROXY_MEND}") from None

    async def link(self, credential: str, work: Callable[[Channel], Awaitable[object]]) -> str:
        """Open a link, run `work` on it, and return why it closed."""
        with self._explaining():
            socket = await self._session.ws_connect(
                self._url + LINK_PATH,
                headers={"Authorization": f"Bearer {credential}"},
                proxy=self._proxy,
                heartbeat=websocket.PING_AFTER_S,
                autoping=False,
                max_msg_size=websocket.MAX_FRAME_BYTES,
            )
        return await websocket.Socket(socket).carry(work)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            raise _explain(self._url, error) from None


@contextlib.asynccontextmanager
async def dialler(address: Address, network: Network) -> AsyncIterator[Dialler]:
    pin = address.trust.sha256
    tls = aiohttp.Fingerprint(pin) if pin else trust.context(address.trust, network.ca_pem)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, use_dns_cache=False),
        headers={VERSION_HEADER: __version__, PROCESS_HEADER: secrets.token_hex(8)},
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_refusing],
    ) as session:
        yield Dialler(session, address, network)


async def _refusing(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Check the handshake here: `ws_connect` would follow redirects and drop a refusal's body."""
    response = await send(request)
    if response.status in (101, 200):
        return response
    with contextlib.closing(response):
        body = await _body(response)
    try:
        refusal = msgspec.json.decode(body, type=_Refusal)
    except ValueError:
        raise Unavailable(f"{request.url} answered {response.status}. {_PROXY_MEND}") from None
    if response.status in (409, 429) and request.url.path.endswith(LINK_PATH):
        raise Occupied(refusal.error)
    raise (Revoked if refusal.revoked else Refused)(refusal.error)


async def _body(response: aiohttp.ClientResponse) -> bytes:
    """Read a bounded reply. One that is too long is not Hostler's, and reads as empty."""
    return await read_up_to(_MAX_REPLY_BYTES, response.content) or b""


def _explain(url: str, error: Exception) -> HostlerError:
    """Describe a failed call in our own words, because aiohttp's can quote the proxy's password."""
    advice = ""
    match error:
        case aiohttp.ServerFingerprintMismatch():
            return Refused(
                f"{url} shows a certificate other than the pinned one, so nothing was sent. "
                "If the coordinator's was replaced, revoke this agent and join with a new token."
            )
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", "it is not valid")
            return Refused(
                f"The certificate of {error.host} is not trusted: {reason.rstrip('.')}. It must "
                "name that host; and a private authority's PEM file goes in network.ca_file."
            )
        case aiohttp.ClientHttpProxyError():
            cause = f"the proxy answered {error.status}"
        case aiohttp.WSServerHandshakeError():
            return Unavailable(f"{url} did not open a WebSocket. {_PROXY_MEND}")
        case aiohttp.ClientConnectorError():
            cause = f"cannot connect to {error.host}:{error.port} ({error.os_error})"
            if error.os_error.errno == errno.EHOSTUNREACH:
                advice = consent_advice()
        case TimeoutError():
            cause = "it timed out"
        case _:
            cause = f"the connection broke ({type(error).__name__})"
    return Unavailable(
        f"No answer from {url}: {cause}. Check that `hostler serve` is running, "
        f"its server.url, and this host's network.proxy.{advice}"
    )
