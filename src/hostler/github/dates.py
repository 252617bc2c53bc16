"""Asking GitHub what time it is."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from hostler.core.model.errors import HostlerError
from hostler.core.model.settings import Network
from hostler.core.ports import Clock
from hostler.github.client.transport import open_transport

# A reply that takes longer says too little about the time at which it arrives.
ANSWER_WITHIN_S = 2


async def github_time(web_url: str, network: Network, clock: Clock) -> float | None:
    """Any reply of GitHub's has the date, a refusal too. So this spends no token and no quota."""
    with suppress(HostlerError, TimeoutError):
        async with open_transport(web_url, network, clock) as transport:
            asked_at = clock()
            async with asyncio.timeout(ANSWER_WITHIN_S):
                request = transport.request("GET", "/rate_limit", {})
                await transport.send(replace(request, headers={"cache-control": "no-cache"}), None)
            if transport.dated and clock() - asked_at <= ANSWER_WITHIN_S:
                return transport.github_time()
    return None
