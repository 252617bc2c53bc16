"""The part of the `Lease` port that is the same in every store: who is told of the leader."""

import asyncio
from collections.abc import Callable


class BaseLease:
    """A store adds `take`, `confirm` and `release`. A shared one also carries appeals."""

    appealed = False

    def __init__(self) -> None:
        self._address: Callable[[], str] = str
        self._on_leader: Callable[[str], None] = lambda _: None
        self._contested = asyncio.Event()

    def advertise(self, address: Callable[[], str]) -> None:
        self._address = address

    def follow(self, on_leader: Callable[[str], None]) -> None:
        self._on_leader = on_leader

    async def contested(self) -> None:
        await self._contested.wait()

    async def appeal(self) -> bool:
        return False

    async def withdraw_appeal(self) -> None:
        return

    async def volunteer(self) -> None:
        return
