"""What a replica watches about itself: its folder, its store and its way to GitHub."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import structlog

from hostler.agent.pinned import PinnedFolder
from hostler.coordinator.runtime.relief import Probe
from hostler.core.model.errors import Damaged
from hostler.core.model.settings import Config
from hostler.core.ports import Clock
from hostler.github.inspection import inspecting
from hostler.web import tls
from hostler.web.server import listening, refusing

log = structlog.get_logger()


def state_dir_check(path: Path) -> Callable[[], str]:
    folder = PinnedFolder(path)

    def check() -> str:
        fate = folder.fate()
        return fate and f"state_dir, {path}, {fate}. Put it back, or restore it and restart."

    return check


@asynccontextmanager
async def probing(config: Config, clock: Clock) -> AsyncIterator[Probe]:
    async with inspecting(config.github, config.network, clock) as inspector:

        async def probe() -> None:
            inspector.check_accepted(await inspector.greet())

        yield probe


async def stand_unwell(config: Config, damage: Damaged, until: asyncio.Event) -> None:
    """With no store to serve from, give its damage to whoever asks. A restart would not mend it."""
    certificate = tls.certificate(config.server, config.state_dir)
    secure = certificate.context if certificate else None
    async with listening(refusing(str(damage)), config.server, secure):
        log.error("unhealthy, and refusing webhooks", because=str(damage))
        await until.wait()
