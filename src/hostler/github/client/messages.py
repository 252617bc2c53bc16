"""A request to GitHub, its reply, and how a reply is put to the operator."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from hostler.core.model.errors import HostlerError, Refused, Unavailable
from hostler.core.model.secret import Secret
from hostler.core.quoting import quoted
from hostler.github.client.payloads import UNREADABLE, printable

T = TypeVar("T")

RETRY_AFTER_S = 1  # The back-off after a fault, where GitHub names none.
MAX_RETRY_AFTER_S = 3600


class Request(Struct, frozen=True):
    method: str
    route: str  # the path before its variables were filled in
    url: URL
    body: Mapping[str, Any] | Sequence[int] | None = None
    etag: str = ""
    scheme: str = "Bearer"  # The scheme of the Authorization header.
    headers: Mapping[str, str] = {}  # by lower-case name
    timeout_s: float | None = None  # None means the transport's default.

    @property
    def endpoint(self) -> str:
        """What GitHub counts points against."""
        return f"{self.method} {self.route}"

    def __str__(self) -> str:
        return f"{self.method} {self.url.raw_path}"


class _Complaint(Struct):
    message: str = ""
    errors: Any = None


class Reply(Struct, frozen=True, kw_only=True):
    request: Request
    token: Secret | None  # The token that the request was sent with.
    sent_at: float
    status: int
    headers: Mapping[str, str]  # by lower-case name
    body: bytes
    next_page: URL | None = None

    def __repr__(self) -> str:
        return f"<{self.status} to {self.request}>"  # a body can hold a secret

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def request_id(self) -> str:
        """What GitHub's support asks for. The Actions service calls it an activity id."""
        named = self.headers.get("x-github-request-id") or self.headers.get("activityid")
        return printable(named or "none", 80)

    @property
    def retry_after_s(self) -> float | None:
        try:
            return min(max(int(self.headers["retry-after"]), RETRY_AFTER_S), MAX_RETRY_AFTER_S)
        except (KeyError, ValueError):
            return None

    @property
    def complaint(self) -> str:
        """What GitHub said was wrong. A page from something in between is never quoted."""
        try:
            said = msgspec.json.decode(self.body, type=_Complaint)
        except UNREADABLE:
            return ""
        text = f"{said.message}: {said.errors}" if said.errors else said.message
        return printable(text.replace(self.token.reveal(), "<secret>") if self.token else text, 300)

    def describe(self) -> str:
        said = f": {quoted(complaint)}" if (complaint := self.complaint) else ""
        return (
            f"GitHub answered {self.status} to {self.request} (request id {self.request_id}){said}"
        )

    def failure(self, mend: str) -> HostlerError:
        """The error for a reply that the caller cannot use, with the mend if it is a refusal."""
        cause = self.describe().rstrip(".")
        if self.status >= 500 or self.status == 408:
            return Unavailable(
                f"{cause}. If this lasts, check GitHub's status, and any proxy on the way.",
                retry_after_s=self.retry_after_s or RETRY_AFTER_S,
            )
        return Refused(f"{cause}. {mend}".rstrip())

    def parse(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except UNREADABLE as error:
            raise self.unreadable(error) from None

    def unreadable(self, error: Exception) -> Unavailable:
        return Unavailable(
            f"{self.describe()}, but not with what its API describes ({error}). "
            "If this lasts, check `github.url` and `network.proxy`.",
            retry_after_s=RETRY_AFTER_S,
        )
