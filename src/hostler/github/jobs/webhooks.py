"""A webhook delivery: its signature, and the fact that it carries."""

import hmac
import re
from typing import TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from hostler.core.model.errors import HostlerError
from hostler.core.model.jobs import JobFact
from hostler.core.model.scope import Repository
from hostler.core.model.settings import Secret
from hostler.github.client.payloads import UNREADABLE, JobPayload, RepositoryPayload, printable

T = TypeVar("T")


_ACTIONS = frozenset({"queued", "waiting", "in_progress", "completed"})
_PAYLOAD_FIELD = re.compile(rb"(?:\A|&)payload=([^&]*)")
_CHUNK_BYTES = 2**16


class Malformed(HostlerError):
    """The body is not what GitHub sends for this event."""


class Signature:
    """The HMAC-SHA256 of a raw body, taken as it streams in."""

    def __init__(self, secret: Secret) -> None:
        self._mac = hmac.new(secret.reveal().encode(), digestmod="sha256")

    def update(self, chunk: bytes) -> None:
        self._mac.update(chunk)

    def matches(self, header: str) -> bool:
        """Compare with `X-Hub-Signature-256`, in constant time."""
        return header.isascii() and hmac.compare_digest(header, f"sha256={self._mac.hexdigest()}")


class _Action(Struct):
    action: str


class _Enterprise(Struct):
    slug: str = ""


class _Deployment(Struct):
    """Only its presence matters."""


class Origin(Struct, kw_only=True):
    """The part of an event that says where it happened."""

    repository: RepositoryPayload
    enterprise: _Enterprise | None = None

    def origin(self) -> Repository:
        return self.repository.repository((self.enterprise or _Enterprise()).slug)


class _JobEvent(Origin):
    action: str
    workflow_job: JobPayload
    deployment: _Deployment | None = None


def parse(event: str, content_type: str, body: bytes, now: float) -> JobFact | None:
    """Return the fact in a delivery whose signature matched, or None if it is of no interest."""
    if event != "workflow_job":
        return None
    document = _document(content_type, body)
    try:
        payload = _decode(document, _JobEvent)
    except Malformed:
        if _decode(document, _Action).action in _ACTIONS:
            raise
        return None  # an action that we do not know may have any shape
    if payload.action not in _ACTIONS:
        return None
    gated = payload.deployment is not None
    return payload.workflow_job.fact(payload.origin(), now, action=payload.action, gated=gated)


def _decode(document: bytes | bytearray, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(document, type=shape)
    except UNREADABLE as error:
        raise Malformed(f"The body is not a workflow_job event: {printable(str(error))}") from None


def _document(content_type: str, body: bytes) -> bytes | bytearray:
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/json":
        return body
    if media_type != "application/x-www-form-urlencoded":
        raise Malformed(
            f'The content type "{printable(media_type, 80)}" is neither JSON nor a form. '
            "Choose application/json in the webhook's settings."
        )
    field = _PAYLOAD_FIELD.search(body)
    if field is None:
        raise Malformed('The form has no field "payload".')
    return _unquote(body, *field.span(1))


def _unquote(body: bytes, start: int, end: int) -> bytearray:
    """Decode a piece at a time: `urllib` can need seventy times the size of what it is given."""
    text = bytearray()
    while start < end:
        stop = min(start + _CHUNK_BYTES, end)
        if stop < end and (escape := body.find(b"%", stop - 2, stop)) >= 0:
            stop = escape  # do not cut an escape in two
        text += unquote_to_bytes(body[start:stop].replace(b"+", b" "))
        start = stop
    return text
