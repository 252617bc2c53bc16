"""What passes between a host and its coordinator before there is a link: the token, and the join.

The host makes its own credential and sends only the hash. So the reply holds no secret, and a
join whose reply was lost can be answered again.
"""

import base64
import hashlib
import re
import zlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from yarl import URL

from hostler.agent.link.trust import Trust
from hostler.core.model.errors import Refused
from hostler.core.network import is_loopback

JOIN_PATH = "/agent/join"
LINK_PATH = "/agent/link"
VERSION_HEADER = "Hostler-Version"
# Its value is random for each process, which tells a reconnection from a second host.
PROCESS_HEADER = "Hostler-Process"

MAX_TOKEN_CHARS = 64 * 2**10
_PREFIX = "hostler1_"  # the digit is the format's version


class Address(Struct, frozen=True):
    url: str
    trust: Trust = Trust()

    @property
    def loopback(self) -> bool:
        return is_loopback(URL(self.url).host or "")

    @property
    def plain(self) -> bool:
        return not self.url.startswith("https://")

    def check_private(self, allow_http: bool) -> None:
        if self.plain and not (self.loopback or allow_http):
            raise Refused(
                f"{self.url} is plain HTTP, so anyone on the way could read runners' credentials. "
                'Give the coordinator an https server.url (server.tls = "self-signed" needs no '
                "certificate), or pass --allow-http on a network that you trust."
            )


class Token(Struct, frozen=True):
    address: Address
    secret: str

    def __repr__(self) -> str:
        return f"Token({self.address.url!r})"

    def encode(self) -> str:
        # zlib's checksum tells a token that was damaged on the way from one that is not valid.
        packed = zlib.compress(msgspec.msgpack.encode(self))
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def read_token(pasted: str) -> Token:
    text = re.sub(r"[\s\u200b\ufeff]", "", pasted).strip("\"'`")
    if not text.startswith(_PREFIX):
        if re.match(r"hostler\d+_", text):
            raise Refused("That token is from a newer Hostler. Upgrade Hostler on this host.")
        raise Refused("That is not a token. Get one from `hostler agent token` on the coordinator.")
    unpacker = zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(text.removeprefix(_PREFIX) + "==")
        document = unpacker.decompress(packed, MAX_TOKEN_CHARS)
        if unpacker.eof and not unpacker.unused_data:
            return msgspec.msgpack.decode(document, type=Token)
    except (ValueError, RecursionError, zlib.error):
        pass
    raise Refused("That token is cut short or damaged. Copy the whole of it, and nothing else.")


class Join(Struct, frozen=True, kw_only=True):
    name: str  # used unless the token has one
    credential_sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    replaces_sha256: str = ""  # the credential that the host has now


class Welcome(Struct, frozen=True):
    name: str
    installation: str


def digest(secret: str) -> str:
    """Hash a secret. Every secret here is 256 random bits, so a plain hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
