"""One HTTP exchange with GitHub's API: the address, the proxy, trust, and bounds.

Every request that carries a token passes `Transport.send`, which refuses any origin but the API's.
So neither a redirect nor a `Link` header can lead a token elsewhere. The tokens of scale sets come
with addresses of their own, and each goes through a transport `at` its address.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from gidgethub import sansio
from yarl import URL

from hostler import __version__
from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.core.model.secret import Secret
from hostler.core.model.settings import Network
from hostler.core.network import proxy_for
from hostler.core.ports import Clock
from hostler.github.client.messages import RETRY_AFTER_S, Reply, Request
from hostler.net.bodies import read_up_to
from hostler.net.tls import client_context

API_VERSION = "2022-11-28"
ACCEPT = "application/vnd.github+json"
TIMEOUT_S = 30
CONNECT_TIMEOUT_S = 10
MAX_REPLY_BYTES = 16 * 2**20  # a page of 100 workflow runs is about a tenth of this

_PROXY_MEND = "Check the user and password in `network.proxy`, and that it lets GitHub through."


def api_url(web_url: str) -> str:
    """Where the REST API of github.com, a ghe.com subdomain or an Enterprise Server is."""
    host = (URL(web_url).host or "").removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{web_url}/api/v3"


class Transport:
    def __init__(
        self, session: aiohttp.ClientSession, api: URL, network: Network, clock: Clock
    ) -> None:
        self._session = session
        self._api = api
        self._network = network
        self._proxy = proxy_for(api, network)
        self._clock = clock
        self._skew_s = 0.0
        self.dated = False  # whether GitHub has told it the time

    def github_time(self) -> float:
        """The time by GitHub's clock, which is the one that expires tokens and resets quotas."""
        return self._clock() + self._skew_s

    def at(self, url: URL) -> "Transport":
        """A transport for an address that GitHub has named, if that is no less private."""
        if url.scheme != "https" and (url.scheme, url.host) != (self._api.scheme, self._api.host):
            raise Refused(
                f"GitHub pointed to {_origin(url)}, where a token would travel in the clear. "
                "Set `github.url` to the address that the server calls its own."
            )
        return Transport(self._session, url, self._network, self._clock)

    def request(
        self,
        method: str,
        route: str,
        variables: Mapping[str, str],
        body: Mapping[str, Any] | None = None,
    ) -> Request:
        """Fill in a route, which is a URI template. Whatever the variables hold is escaped."""
        url = sansio.format_url(route, variables, base_url=str(self._api))
        return Request(method, route, URL(url, encoded=True), body)

    async def send(self, request: Request, token: Secret | None) -> Reply:
        """Give None where no token is needed: GitHub refuses a bad one even there."""
        if _origin(request.url) != _origin(self._api):
            raise Refused(
                f"GitHub pointed from {self._api} to {_origin(request.url)}, where Hostler will "
                "not send its token. Set `github.url` to the address that the server calls its own."
            )
        try:
            reply = await self._exchange(request, token)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._explain(request, error) from None
        if reply.status == 407:
            raise Refused(f"The proxy answered 407 to {request}. {_PROXY_MEND}")
        self._set_clock(reply)
        return reply

    async def _exchange(self, request: Request, token: Secret | None) -> Reply:
        headers = sansio.create_headers(f"hostler/{__version__}", accept=ACCEPT)
        if token:
            headers["authorization"] = f"{request.scheme} {token.reveal()}"
        headers["x-github-api-version"] = API_VERSION
        headers |= request.headers
        if request.etag:
            headers["if-none-match"] = request.etag
        sent_at = self._clock()
        async with self._session.request(
            request.method,
            request.url.with_user(None),
            headers=headers,
            json=request.body,
            proxy=self._proxy.reveal() if self._proxy else None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(
                total=request.timeout_s or TIMEOUT_S, connect=CONNECT_TIMEOUT_S
            ),
        ) as response:
            link = response.links.get("next")
            return Reply(
                request=request,
                token=token,
                sent_at=sent_at,
                status=response.status,
                headers=response.headers,
                body=await _read(request, response),
                next_page=URL(link["url"]) if link else None,
            )

    def _set_clock(self, reply: Reply) -> None:
        if "x-github-request-id" in reply.headers:  # Without this header, the date is a proxy's.
            with suppress(KeyError, ValueError, OverflowError):
                date = parsedate_to_datetime(reply.headers["date"])
                self._skew_s, self.dated = date.timestamp() - self._clock(), True

    def _explain(self, request: Request, error: Exception) -> HostlerError:
        """Put an error in our own words, because aiohttp's can quote the proxy's password."""
        match error:
            case aiohttp.ClientConnectorCertificateError():
                reason = getattr(error.certificate_error, "verify_message", "it is not valid")
                return Refused(
                    f"The certificate of {error.host} is not trusted: {reason}. If a private "
                    "authority issued it, name that authority's PEM file in `network.ca_file`."
                )
            case aiohttp.ClientHttpProxyError(status=401 | 403 | 407):
                return Refused(f"The proxy answered {error.status} to {request}. {_PROXY_MEND}")
            case aiohttp.ClientHttpProxyError():
                cause = f"the proxy answered {error.status}"
            case aiohttp.ClientConnectorError():
                cause = f"cannot connect to {error.host}:{error.port} ({error.os_error})"
            case TimeoutError():
                cause = "it timed out"
            case ValueError():
                return Refused(
                    f"{request} could not be made ({type(error).__name__}). Look for stray "
                    "characters in `github.url`, `github.token` and `network.proxy`."
                )
            case _:
                cause = f"the connection broke ({type(error).__name__})"
        return Unavailable(
            f"No answer from {self._api.host} to {request}: {cause}. "
            "If this lasts, check `github.url` and `network.proxy`.",
            retry_after_s=RETRY_AFTER_S,
        )


@asynccontextmanager
async def open_transport(web_url: str, network: Network, clock: Clock) -> AsyncIterator[Transport]:
    api = URL(api_url(web_url))
    tls = client_context(network.ca_pem)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls, limit=0),  # `Budget` limits the requests.
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
    ) as session:
        yield Transport(session, api, network, clock)


def _origin(url: URL) -> str:
    return f"{url.scheme}://{url.host}:{url.port}"


async def _read(request: Request, response: aiohttp.ClientResponse) -> bytes:
    if (body := await read_up_to(MAX_REPLY_BYTES, response.content)) is None:
        raise Unavailable(
            f"The answer to {request} is larger than {MAX_REPLY_BYTES // 2**20} MiB. "
            "If this lasts, check that `github.url` is GitHub's address.",
            retry_after_s=RETRY_AFTER_S,
        )
    return body
