"""A machine as its agent holds it, and the two reasons to end one that still runs."""

import asyncio
from dataclasses import dataclass, field

from hostler.agent.daemon.mailbox import Mailbox
from hostler.agent.link.messages import Departure, RunnerEvent, Timeouts
from hostler.core.timer import spoken


@dataclass
class HostedMachine:
    id: str
    mailbox: Mailbox
    timeouts: Timeouts
    started: bool = False
    had_orders: bool = False  # A guest with no orders has no runner, and so no job.
    heard_at: float = 0
    doomed: asyncio.Event = field(default_factory=asyncio.Event)

    def event(self, gone: Departure | None = None) -> RunnerEvent:
        return RunnerEvent(self.id, self.mailbox.report, gone)

    async def until_doomed(self) -> str:
        await self.doomed.wait()
        return "it was destroyed on the coordinator's orders"

    async def until_dead(self) -> str:
        """Return once the guest has been silent past all of its own deadlines.

        This ends a machine whose watchdog has died along with its guest.
        """
        now, timeouts = asyncio.get_running_loop().time, self.timeouts
        self.heard_at = now()
        while True:
            limit_s = timeouts.with_orders_s if self.had_orders else timeouts.without_orders_s
            if (left_s := self.heard_at + limit_s - now()) <= 0:
                return f"its guest was silent for {spoken(limit_s)}"
            await asyncio.sleep(max(left_s, 1))
