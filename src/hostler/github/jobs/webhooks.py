"""A webhook delivery: its signature, and the fact that it carries."""

import hmac
from typing import TypeVar

import msgspec
from msgspec import Struct
from yarl import query_to_pairs

from hostler.core.model.audience import Fact, MadePublic
from hostler.core.model.errors import Malformed
from hostler.core.model.scope import Repository
from hostler.core.model.secret import Secret
from hostler.github.client.payloads import UNREADABLE, JobPayload, RepositoryPayload, printable

T = TypeVar("T")

_ACTIONS = frozenset({"queued", "waiting", "in_progress", "completed"})
_MAX_FIELDS = 100  # GitHub's form has one.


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


def parse(event: str, content_type: str, body: bytes, now: float) -> Fact | None:
    """Return the fact in a delivery whose signature matched, or None if it is of no interest."""
    if event in ("public", "repository"):
        return _made_public(event, _document(content_type, body))
    if event != "workflow_job":
        return None
    document = _document(content_type, body)
    try:
        payload = _decode(document, _JobEvent)
    except Malformed:
        if _decode(document, _Action).action in _ACTIONS:
            raise
        return None  # An action that we do not know may have any shape.
    if payload.action not in _ACTIONS:
        return None
    gated = payload.deployment is not None
    return payload.workflow_job.fact(payload.origin(), now, action=payload.action, gated=gated)


def _made_public(event: str, document: bytes | str) -> MadePublic | None:
    """GitHub has two events for it. A webhook may be subscribed to either."""
    if event == "repository" and _decode(document, _Action).action != "publicized":
        return None
    return MadePublic(_decode(document, Origin).origin())


def _decode(document: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(document, type=shape)
    except UNREADABLE as error:
        raise Malformed(f"The body is not a workflow_job event: {printable(str(error))}") from None


def _document(content_type: str, body: bytes) -> bytes | str:
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/json":
        return body
    if media_type != "application/x-www-form-urlencoded":
        raise Malformed(
            f'The content type "{printable(media_type, 80)}" is neither JSON nor a form. '
            "Choose application/json in the webhook's settings."
        )
    # On Python 3.11, `urllib.parse.parse_qs` can take ten times as much memory as yarl does.
    # `URL.query` will not do either, because yarl keeps the latest URLs in a cache.
    try:
        return dict(query_to_pairs(body.decode(), max_fields=_MAX_FIELDS))["payload"]
    except (ValueError, KeyError):
        raise Malformed('The body is not a form in UTF-8 with a field "payload".') from None
