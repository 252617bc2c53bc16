"""Reading a request: its bearer token, a number in its query, and a small JSON body."""

import hmac
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from hostler.core.model.errors import Malformed
from hostler.net.bodies import read_up_to

MAX_BODY_BYTES = 4096
# What reading a body raises if the sender stops.
CUT_SHORT = (ConnectionError, HttpProcessingError, web.RequestPayloadError)

T = TypeVar("T")


def bearer(request: web.Request) -> str:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def whole_number(request: web.Request, name: str, *, default: int, least: int, most: int) -> int:
    text = request.query.get(name) or str(default)
    if text.isdecimal() and len(text) <= len(str(most)) and least <= int(text) <= most:
        return int(text)
    raise Malformed(f"`{name}` must be a whole number from {least} to {most}.")


async def body(request: web.Request, shape: type[T]) -> T:
    try:
        whole = await read_up_to(MAX_BODY_BYTES, request.content)
    except CUT_SHORT:
        raise Malformed("The body did not arrive whole.") from None
    if whole is None:
        raise Malformed(f"The body is over {MAX_BODY_BYTES} bytes.")
    try:
        return msgspec.json.decode(whole or b"{}", type=shape)
    except (ValueError, RecursionError) as cause:
        raise Malformed(f"The body is not what this route takes: {cause}.") from None
