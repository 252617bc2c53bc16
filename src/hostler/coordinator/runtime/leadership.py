"""Taking turns to lead.

A term begins from the store alone, as a restart does, and all that it holds ends with it. So
there is no hand-over, and nothing to get wrong in one.
"""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from hostler.coordinator.runtime.health import Health
from hostler.coordinator.runtime.relief import Relief, Relieved
from hostler.core.model.errors import Damaged, HostlerError, LeaseLost, Unavailable
from hostler.core.ports import Lease

log = structlog.get_logger()

TRY_EVERY_S = 1
# A leader that cannot reach the store may have been replaced. It lets go of its agents by then.
STEP_DOWN_AFTER_S = 30
BEGIN_WITHIN_S = 120  # A term first reads every live record.


async def take_turns(
    lease: Lease,
    term: Callable[[], Awaitable[None]],
    health: Health | None = None,
    relief: Relief | None = None,
) -> None:
    """Run `term` whenever this replica holds the lease, until cancelled."""
    health = health or Health()
    while True:
        await _win_lease(lease, health, relief)
        log.info("leading")
        health.starting("The leader has not finished reading the store.", within_s=BEGIN_WITHIN_S)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(_watch_lease(lease))
                await term()
        except* (LeaseLost, Unavailable) as errors:
            error = _first(errors)
            log.warning("no longer leading", because=str(error))
            if not isinstance(error, Relieved):
                _note(health, error)
        await asyncio.sleep(TRY_EVERY_S)


async def _win_lease(lease: Lease, health: Health, relief: Relief | None) -> None:
    last: type[HostlerError] | None = None
    while True:
        try:
            await lease.take()
            if relief:
                await relief.stand_back()
            return await _confirm(lease)
        except HostlerError as error:
            if type(error) is not last:
                log.info("standing by", because=str(error))
            last = type(error)
            if isinstance(error, LeaseLost):
                health.working()  # Another replica is alive, and leads.
            else:
                _note(health, error)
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


def _note(health: Health, error: BaseException) -> None:
    if isinstance(error, Damaged):
        health.failing(str(error), grace_s=0)
    else:
        health.failing("Nothing leads, because the store cannot be used. The log says why.")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
