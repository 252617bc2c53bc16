"""HTTP, and the real runner's way of retrying (src/Runner.Common/RunnerService.cs)."""

import http.client
import json
from collections.abc import Callable, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

from ..installation import Json, pause, version
from .proxies import Rule, credentials_for, dotnets_rule, is_secure, proxy_for

T = TypeVar("T")

TIMEOUT_S = 100.0  # This is longer than the server holds a poll.
RETRY_S = 10.0
_ATTEMPTS = 5
_USER_AGENT = f"GitHubActionsRunner-stand-in/{version()}"


class Failed(Exception):
    """A call got no answer, or one that says no."""

    status = 0  # There was no answer.
    kind = ""  # The service's own name for the error, if it gave one.


class Refused(Failed):
    def __init__(self, status: int, content: bytes) -> None:
        self.status = status
        try:
            body = json.loads(content)
        except ValueError:
            body = {}
        self.kind = body.get("errorKind") or body.get("error", "")
        words = (body.get(key) for key in ("errorMessage", "error_description", "message"))
        super().__init__(next(filter(None, words), f"Error: {http.client.responses[status]}"))


def call(
    method: str, url: str, authorization: str, body: Json | None = None, rule: Rule = dotnets_rule
) -> Json:
    headers = {"Authorization": authorization, "Content-Type": "application/json"}
    content = send(method, url, headers, None if body is None else json.dumps(body).encode(), rule)
    return dict(json.loads(content or "{}"))


def send(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    rule: Rule = dotnets_rule,
) -> bytes:
    connection, response = begin(method, url, headers, body, rule)
    try:
        content = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise Failed(error) from error
    finally:
        connection.close()
    if response.status >= http.client.BAD_REQUEST:
        raise Refused(response.status, content)
    return content


def begin(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    rule: Rule = dotnets_rule,
) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
    """Send a request, and read no more than the head of its answer."""
    address = urlsplit(url)
    proxy = proxy_for(address, rule)
    first_hop = proxy or address
    kind = http.client.HTTPSConnection if is_secure(address) else http.client.HTTPConnection
    connection = kind(
        first_hop.hostname or "", first_hop.port or kind.default_port, timeout=TIMEOUT_S
    )
    target = address._replace(scheme="", netloc="").geturl()
    headers = {"User-Agent": _USER_AGENT, **headers}
    if proxy and address.scheme == "http":
        target, headers = url, headers | credentials_for(proxy)
    elif proxy:
        connection.set_tunnel(address.netloc, headers=credentials_for(proxy))
    try:
        connection.request(method, target, body, headers)
        return connection, connection.getresponse()
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        raise Failed(error) from error


def retrying(attempt: Callable[[], T], final: tuple[int, ...]) -> T:
    """Try five times over about 40 s, unless the answer has one of the `final` statuses."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except Failed as error:
            if error.status in final:
                raise
        pause(RETRY_S)
    return attempt()
