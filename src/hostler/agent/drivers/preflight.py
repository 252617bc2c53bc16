"""Finding what would stop a machine before a job waits for one: for `doctor`, and at start-up."""

from collections.abc import Awaitable, Callable
from typing import Protocol, runtime_checkable

import structlog

from hostler.core.model.errors import HostlerError

log = structlog.get_logger()


@runtime_checkable
class ChecksImages(Protocol):
    """A driver that can judge an image without starting a machine or downloading anything."""

    async def check_image(self, image: str) -> None:
        """Raise if no machine could start from it, and log a warning for each lesser fault."""


async def warn_if_it_fails(check: Callable[..., Awaitable[object]], *args: str) -> None:
    """Only log a failed check: the agent must start, as running machines need their mailboxes."""
    try:
        await check(*args)
    except HostlerError as error:
        log.warning("no machine could start now", why=str(error))
