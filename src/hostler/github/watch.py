"""Keeping an eye on runner groups, whose settings can change on GitHub without a word to us."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog

log = structlog.get_logger()

CHECK_EVERY_S = 3600


@asynccontextmanager
async def watching(
    exposures: Callable[[], Awaitable[list[str]]],
) -> AsyncIterator[Callable[[], list[str]]]:
    """Check now and then hourly, in the background. Give a way to read the latest findings."""
    found: list[str] = []

    async def check_forever() -> None:
        nonlocal found
        while True:
            try:
                found = await exposures()
            except Exception:  # a bug here must end neither the service nor later checks
                log.exception("could not check the runner groups")
            for exposure in found:
                log.warning("a pool is open to public repositories", because=exposure)
            await asyncio.sleep(CHECK_EVERY_S)

    task = asyncio.create_task(check_forever())
    try:
        yield lambda: found
    finally:
        task.cancel()
        await asyncio.wait([task])
