"""Running checks: all at once, each within a limit, and each after those that it needs."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

import structlog
from msgspec import Struct
from structlog.typing import EventDict

from hostler.core.checks import Check, Outcome, Verdict, failure, skipped, warning
from hostler.core.model.errors import HostlerError
from hostler.github.client.payloads import printable

LIMIT_S = 20  # This is above the timeouts for connecting, because their errors say more.
MAX_MESSAGE_CHARS = 2000

_logged: ContextVar[list[str]] = ContextVar("logged")


class Finding(Struct, frozen=True):
    check: str
    subject: str
    outcome: Outcome
    message: str


async def run(checks: Sequence[Check], limit_s: float) -> list[Finding]:
    """Run checks, which must be listed after those they need. Findings keep that order."""
    # Each task gives its verdict, and the check, if any, that blocks its dependants.
    tasks: dict[Check, asyncio.Task[tuple[Verdict, Check | None]]] = {}

    async def in_turn(check: Check) -> tuple[Verdict, Check | None]:
        for need in check.needs:
            if obstacle := (await tasks[need])[1]:
                return skipped(f"It needs {obstacle}."), obstacle
        verdict = await _attempt(check, limit_s)
        return verdict, check if verdict.outcome in ("failure", "skipped") else None

    with _capturing_warnings():
        async with asyncio.TaskGroup() as group:
            for check in checks:
                tasks[check] = group.create_task(in_turn(check))

    findings = []
    first_to_say: dict[Verdict, Check] = {}
    for check, task in tasks.items():
        verdict = task.result()[0]
        if verdict.outcome == "failure" and first_to_say.setdefault(verdict, check) is not check:
            verdict = skipped(f"It fails as {first_to_say[verdict]} does.")
        message = printable(verdict.message, MAX_MESSAGE_CHARS)
        findings.append(Finding(check.name, printable(check.subject), verdict.outcome, message))
    return findings


async def _attempt(check: Check, limit_s: float) -> Verdict:
    logged: list[str] = []
    _logged.set(logged)
    try:
        async with asyncio.timeout(limit_s):
            verdict = await check.work()
    except HostlerError as error:
        return failure(str(error))
    except TimeoutError:
        return failure(
            f"{check} got no answer in {limit_s:g} s. Check that what it asks is running, and "
            "that no firewall or `network.proxy` is in the way."
        )
    except OSError as error:
        return failure(f"{error}. Run this as the user that runs Hostler, and check its rights.")
    except Exception as error:  # The error's text could hold a secret.
        return failure(f"{check} broke with {type(error).__name__}. Report this as a bug.")
    if logged and verdict.outcome in ("ok", "warning"):
        return warning(f"{verdict.message} But {'; and '.join(dict.fromkeys(logged))}.")
    return verdict


@contextmanager
def _capturing_warnings() -> Iterator[None]:
    """What `serve` would log as a warning becomes a warning of the check that met it."""

    def capture(_: object, level: str, event: EventDict) -> NoReturn:
        if level == "warning":
            details = [f" ({key}: {event[key]})" for key in ("why", "mend") if key in event]
            _logged.get([]).append(event["event"] + "".join(details))
        raise structlog.DropEvent

    before = structlog.get_config()["processors"]
    structlog.configure(processors=[capture])
    try:
        yield
    finally:
        structlog.configure(processors=before)
