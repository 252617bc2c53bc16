"""Steps that carry on when their caller leaves, such as a thread's or a server's."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def uncancellable(step: Awaitable[T]) -> T:
    """Put off a cancellation until the step is over, so that no `destroy` can overtake it."""
    future = asyncio.ensure_future(step)
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.gather(future, return_exceptions=True)
