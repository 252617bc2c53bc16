"""Working out an ETag, so that an empty listing costs no quota under a new token.

An ETag is good only for the token that it came with, and an App's token changes every hour. GitHub
does not document its ETags, but they are observed to be the SHA-256 of the request's `Accept` and
`Authorization` headers and the reply's body. So we can ask whether a reply still has a body that we
know, even with another token or at another address.

Nothing depends on that being so. A body is kept only if its own ETag bore out the formula, and a
wrong guess gets the full reply, as a request with no ETag would.
"""

import hashlib

from hostler.core.model.secret import Secret
from hostler.github.client.messages import Reply
from hostler.github.client.transport import ACCEPT

# Enough for an empty listing, which is the answer to most polls and the same in every repository.
MAX_REUSABLE_BYTES = 64


def etag_of(body: bytes, token: Secret) -> str:
    digest = hashlib.sha256(f"{ACCEPT}:Bearer {token.reveal()}:".encode() + body)
    return f'"{digest.hexdigest()}"'


def reusable_body(reply: Reply) -> bytes:
    """Return the reply's body if it is short and we can work out its ETag, or else nothing."""
    if reply.token is None or len(reply.body) > MAX_REUSABLE_BYTES or reply.next_page:
        return b""
    given = reply.headers.get("etag", "").removeprefix("W/")
    return reply.body if given == etag_of(reply.body, reply.token) else b""
