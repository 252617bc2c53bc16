"""Taking turns to lead.

A term begins from the store alone, as a restart does, and all that it holds ends with it. So
there is no hand-over, and nothing to get wrong in one.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from hostler.core.model.errors import HostlerError, LeaseLost, Unavailable
from hostler.core.ports import Lease

log = structlog.get_logger()

TRY_EVERY_S = 1
# A leader that cannot reach the store may have been replaced. It lets go of its agents by then.
STEP_DOWN_AFTER_S = 30


async def take_turns(lease: Lease, term: Callable[[], Awaitable[None]]) -> None:
    """Run `term` whenever this replica holds the lease, until cancelled."""
    while True:
        await _win_lease(lease)
        log.info("leading")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_watch_lease(lease))
                await term()
        except* (LeaseLost, Unavailable) as errors:
            log.warning("no longer leading", because=_first_words(errors))
        await asyncio.sleep(TRY_EVERY_S)


async def _win_lease(lease: Lease) -> None:
    last: type[HostlerError] | None = None
    while True:
        try:
            await lease.take()
            return await _confirm(lease)
        except HostlerError as error:
            if type(error) is not last:
                log.info("standing by", because=str(error))
            last = type(error)
        await asyncio.sleep(TRY_EVERY_S)


async def _watch_lease(lease: Lease) -> None:
    while True:
        await asyncio.sleep(TRY_EVERY_S)
        await _confirm(lease)


async def _confirm(lease: Lease) -> None:
    try:
        async with asyncio.timeout(STEP_DOWN_AFTER_S):
            await lease.confirm()
    except TimeoutError:
        raise Unavailable(f"The store has not answered for {STEP_DOWN_AFTER_S} s.") from None


def _first_words(error: BaseException) -> str:
    return _first_words(error.exceptions[0]) if isinstance(error, ExceptionGroup) else str(error)
