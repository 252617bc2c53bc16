"""The agent inside a lone `serve`. It speaks the same messages as any other, over a pipe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import structlog

from hostler.agent.daemon.agent import Daemon
from hostler.agent.link.channel import pipe
from hostler.agent.tasks import cancel, race
from hostler.providers.agents.provider import AgentsProvider

RECONNECT_S = 1

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def linked(provider: AgentsProvider, name: str, daemon: Daemon) -> AsyncIterator[None]:
    """Keep a daemon linked to a provider in the same process."""
    admitted = asyncio.Event()

    async def connect() -> None:
        ours, theirs = pipe()

        async def attend() -> None:
            peer = await provider.admit(name, theirs)
            admitted.set()
            await peer.listen()

        await race(attend(), daemon.serve(ours))

    async def reconnect() -> None:
        while True:
            try:
                await connect()
            except Exception:
                if not admitted.is_set():
                    raise
                log.exception("the link to the agent failed", agent=name)
            await asyncio.sleep(RECONNECT_S)

    async def failure() -> None:
        await asyncio.shield(task)

    task = asyncio.create_task(reconnect())
    try:
        await race(admitted.wait(), failure())
        yield
    finally:
        await cancel([task])
