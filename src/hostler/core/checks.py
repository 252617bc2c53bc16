"""What a check of `hostler doctor` is. Back ends write their own, and `doctor` runs them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

Outcome = Literal["ok", "warning", "failure", "skipped"]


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


def ok(message: str) -> Verdict:
    return Verdict("ok", message)


def warning(message: str) -> Verdict:
    return Verdict("warning", message)


def failure(message: str) -> Verdict:
    return Verdict("failure", message)


def skipped(message: str) -> Verdict:
    return Verdict("skipped", message)
