"""What a check of `hostler doctor` is. Back ends write their own, and `doctor` runs them."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from msgspec import Struct

from hostler.core.model.settings import Config

T = TypeVar("T")
Outcome = Literal["ok", "warning", "failure", "skipped"]
# It blocks, and gives the document at /api/v1/status, or None if no coordinator is running.
ReadStatus = Callable[[], object]


class Verdict(Struct, frozen=True):
    outcome: Outcome
    message: str  # for a failure, its cause and then its mend


@dataclass(frozen=True, eq=False)
class Check:
    name: str
    subject: str
    work: Callable[[], Awaitable[Verdict]]  # or it raises a `HostlerError`, which is its failure
    needs: Sequence["Check"] = ()  # it is skipped if one of these fails or is skipped

    def __str__(self) -> str:
        return f'"{self.name}"' + (f" for {self.subject}" if self.subject else "")


@dataclass(frozen=True)
class Examination:
    """What a store's or a provider's `doctor.checks` is given."""

    config: Config
    stack: AsyncExitStack  # closed once every check has ended
    state_dir: Check  # passes if that folder can be written to
    read_status: ReadStatus
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared(self, make: Callable[["Examination"], T]) -> T:
        """Make something once for all the back ends that ask for it."""
        if make not in self._shared:
            self._shared[make] = make(self)
        made: T = self._shared[make]
        return made


class LocalImage(Struct, frozen=True):
    """What a pool's machines start from, where this host downloads their runner for them."""

    name: str
    runner_version: str  # "" if that does not show
    mend_if_empty: str = ""  # set if they have no runner but the one that is downloaded


def ok(message: str) -> Verdict:
    return Verdict("ok", message)


def warning(message: str) -> Verdict:
    return Verdict("warning", message)


def failure(message: str) -> Verdict:
    return Verdict("failure", message)


def skipped(message: str) -> Verdict:
    return Verdict("skipped", message)
