"""Handing over from a leader that cannot reach GitHub to a follower that can.

The leader appeals through the lease, and lets go only for a volunteer, and only if it still fails
after that one has succeeded. So nothing changes hands while GitHub is down for all, or comes back.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress

import structlog

from hostler.core.model.errors import HostlerError, LeaseLost
from hostler.core.ports import Lease

log = structlog.get_logger()

Probe = Callable[[], Awaitable[None]]  # It raises unless GitHub answers and accepts us.

PROBE_EVERY_S = 5
PROBE_WITHIN_S = 3
AGAIN_S = 1
CUT_OFF_FOR_S = 15
SUCCESSES = 3  # In a row, so that a GitHub that fails every other call finds few volunteers.
STAND_BACK_S = 5  # Long enough for a volunteer to take a free lease.


class Relieved(LeaseLost):
    """The term is over, and the lease is for another replica."""


class Relief:
    def __init__(self, lease: Lease, probing: Callable[[], AbstractAsyncContextManager[Probe]]):
        self._lease = lease
        self._probing = probing
        self._unfit = False

    async def until_relieved(self) -> None:
        """For a leader. Return once it should let go."""
        async with self._probing() as probe:
            try:
                while True:
                    await asyncio.sleep(PROBE_EVERY_S)
                    if await self._appeal_while_cut_off(probe):
                        self._unfit = True
                        return
            finally:
                if not self._unfit:
                    with suppress(HostlerError, TimeoutError):
                        async with asyncio.timeout(AGAIN_S):
                            await self._lease.withdraw_appeal()

    async def stand_by(self) -> None:
        """For every replica, as long as it runs. It calls GitHub only while a leader appeals."""
        while True:
            await asyncio.sleep(AGAIN_S)
            if self._lease.appealed:
                async with self._probing() as probe:
                    await self._answer(probe)

    async def stand_back(self) -> None:
        """Having won the lease, leave it to the others once, if they may do better."""
        if self._unfit:
            self._unfit = False
            await self._lease.release()
            await asyncio.sleep(STAND_BACK_S)
            raise LeaseLost("This replica could not reach GitHub, so it let another lead.")

    async def _appeal_while_cut_off(self, probe: Probe) -> bool:
        now = asyncio.get_running_loop().time
        since, volunteered = now(), False
        while why := await _failure(probe):
            if volunteered and now() - since >= CUT_OFF_FOR_S:
                log.warning("handing over to a replica that can reach GitHub", because=why)
                return True
            with suppress(HostlerError):
                volunteered = await self._lease.appeal()
            await asyncio.sleep(AGAIN_S)
        with suppress(HostlerError):
            await self._lease.withdraw_appeal()
        return False

    async def _answer(self, probe: Probe) -> None:
        successes = 0
        while self._lease.appealed:
            successes = 0 if await _failure(probe) else successes + 1
            self._unfit = not successes and self._lease.appealed
            if successes >= SUCCESSES:
                with suppress(HostlerError):
                    await self._lease.volunteer()
            await asyncio.sleep(AGAIN_S)
        # The lease may be free by now. Once that race is over, this replica is as fit as any.
        await asyncio.sleep(AGAIN_S)
        self._unfit = False


async def _failure(probe: Probe) -> str:
    try:
        async with asyncio.timeout(PROBE_WITHIN_S):
            await probe()
    except (HostlerError, TimeoutError) as error:
        return str(error) or f"GitHub did not answer within {PROBE_WITHIN_S} s."
    return ""
