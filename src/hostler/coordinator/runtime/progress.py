"""Telling a replica's health whether its leader gets anything done."""

import asyncio
from typing import NoReturn

from hostler.coordinator.runtime.context import Context
from hostler.coordinator.runtime.health import GRACE_S

LOOK_EVERY_S = 1
_VITAL = ("save records", "read the inbox", "make a pass")  # No job is served without these.


async def follow_progress(ctx: Context) -> NoReturn:
    """Run beside the loop. Like the loop, this raises once the lease or the store is lost."""
    health = ctx.intake.health
    while True:
        await asyncio.sleep(LOOK_EVERY_S)
        if stalled := [step for step in _VITAL if (step,) in ctx.work_queue.problems]:
            health.failing(f"The leader cannot {stalled[0]}. Its log says why.")
        else:
            health.starting("The store has stopped answering.", within_s=GRACE_S)
            await ctx.records.saved()
            health.working()
