"""What a host keeps in its `state_dir` of having joined. Everything here blocks."""

import contextlib
import fcntl
import hmac
import secrets
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from hostler.agent.files import make_private, write_private
from hostler.agent.link.joining import Address, Token
from hostler.core.model.errors import Refused

FORMAT = 1  # the format of everything that an agent keeps in `state_dir`
_STAMP = "agent.format"
_FILE = "membership.json"


class Membership(Struct, frozen=True, kw_only=True):
    name: str
    installation: str
    address: Address
    credential: str

    def __repr__(self) -> str:
        return f"Membership({self.name!r}, {self.installation!r})"


@contextlib.contextmanager
def sole_agent(state_dir: Path) -> Iterator[None]:
    """Lock `state_dir`. Two agents on one folder would take each other's machines for leftovers."""
    with _using(state_dir):
        _check_format(state_dir)
        lock = (make_private(state_dir) / "agent.lock").open("a")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                f"An agent is already using {state_dir}. "
                "Stop it, or give this one another state_dir."
            ) from None
        # The stamp may go unwritten: an agent must start on a full disk in order to clear it, and a
        # folder with no stamp can still be read.
        with contextlib.suppress(OSError):
            write_private(state_dir / _STAMP, b"%d\n" % FORMAT, durable=True)
        yield


def _check_format(state_dir: Path) -> None:
    """Refuse a folder that a newer Hostler wrote. A folder with no stamp is in format 1."""
    with contextlib.suppress(FileNotFoundError):
        if (stamp := state_dir / _STAMP).read_bytes().strip() != b"%d" % FORMAT:
            raise Refused(
                f"{state_dir} is from a newer Hostler: {stamp} does not say {FORMAT}. "
                "Upgrade Hostler on this host."
            )


def credential_for(token: Token, state_dir: Path) -> str:
    """Derive this host's credential for a token.

    It is the same each time that this host tries the token, and others who have the token cannot
    derive it.
    """
    path = state_dir / "join.key"
    with _using(state_dir):
        if not path.exists():
            write_private(path, secrets.token_bytes(32), durable=True)
        return hmac.new(path.read_bytes(), token.secret.encode(), "sha256").hexdigest()


def save(membership: Membership, state_dir: Path) -> None:
    with _using(state_dir):
        write_private(state_dir / _FILE, msgspec.json.encode(membership), durable=True)


def read(state_dir: Path) -> Membership | None:
    path = state_dir / _FILE
    with _using(state_dir):
        _check_format(state_dir)
        if not path.exists():
            return None
        stored = path.read_bytes()
    try:
        return msgspec.json.decode(stored, type=Membership)
    except ValueError as error:
        raise Refused(
            f"{path} is damaged ({error}). Delete it, revoke this agent, and join again."
        ) from None


@contextlib.contextmanager
def _using(state_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"Cannot use {error.filename or state_dir}: {error.strerror}. Run `agent join` and "
            "`agent run` as one user, who can write to state_dir."
        ) from None
