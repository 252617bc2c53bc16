"""Who may write records, decided without comparing clocks.

The holder moves a counter. Whoever sees it stand still for long enough, by their own stopwatch, may
take the lease. Timing decides only when that happens: what keeps a former holder out is a fence,
an item that names the holder and that every transaction checks.

Transactions that touch one item conflict, even if they only check it. So the fences are apart from
the counter, and there is one for each transaction that may be under way. Taking the lease rewrites
them all at once.
"""

import asyncio
import os
import secrets
import socket
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from hostler.aws.calls import Json
from hostler.aws.items import Items, item, placeholders
from hostler.core.model.errors import HostlerError, LeaseLost
from hostler.elapsed import elapsed
from hostler.stores.lease import BaseLease

log = structlog.get_logger()

FENCES = 4  # part of the table's format: a taker must rewrite all that any holder checks
RELEASE_WITHIN_S = 3
_LEASE = ("meta", "lease")


class LeaseTiming(NamedTuple):
    renew_s: float = 2
    expiry_s: float = 10  # how long the counter must stand still before a rival may take over


class _LeaseState(NamedTuple):
    holder: str  # "" if the lease is free
    beat: int


class TableLease(BaseLease):
    """The holder's address is the attribute `card`, and is written with every beat.

    `appeal` and `volunteer` are attributes too, which go when the lease is next taken.
    """

    def __init__(self, items: Items, timing: LeaseTiming) -> None:
        super().__init__()
        self.lost = asyncio.Event()  # set while another process has taken the lease from us
        self._items = items
        self._timing = timing
        self._name = _new_name()
        self._claimed = False  # the table may name us, even if no reply said so
        self._appealing = False
        self._renewing: asyncio.Task[None] | None = None
        self._seen: _LeaseState | None = None
        self._still_since: float = 0
        self._certain_until: float = 0
        self._fences = asyncio.Queue[int]()
        for number in range(FENCES):
            self._fences.put_nowait(number)

    async def take(self) -> None:
        """Take a lease that is free or abandoned. Raise `LeaseLost` once its holder shows life."""
        if self._renewing:
            return
        first = seen = await self._read()
        while seen.holder not in ("", self._name):
            if seen != first:
                raise self._in_use(seen.holder)
            left_s = self._still_since + self._timing.expiry_s - elapsed()
            if left_s <= 0:
                log.warning("taking over an abandoned lease", holder=seen.holder)
                break
            await asyncio.sleep(min(left_s, self._timing.renew_s / 2))
            seen = await self._read()
        sent_at = elapsed()
        if not await self._claim(seen):
            raise self._in_use((await self._read()).holder)
        self._moved(sent_at)
        self.lost.clear()
        self.appealed = self._appealing = False
        self._on_leader("")
        self._renewing = asyncio.create_task(self._renew())

    async def release(self) -> None:
        self._stop_renewing()
        if not self._claimed:
            return
        self._claimed = False
        try:
            async with asyncio.timeout(RELEASE_WITHIN_S):
                await self._update("REMOVE holder, card ADD beat :one")
        except (HostlerError, TimeoutError) as error:
            log.warning(
                "could not release the lease",
                error=str(error) or "DynamoDB did not answer",
                so=f"the next leader will wait {self._timing.expiry_s:g} s for it",
            )

    async def confirm(self) -> None:
        """Fences keep a former holder from the table. This keeps it from acting on the world."""
        self.require()
        while elapsed() > self._certain_until:
            await asyncio.sleep(self._timing.renew_s / 10)
            self.require()

    async def appeal(self) -> bool:
        self._appealing = True
        await self._update("SET appeal = :one")
        return "volunteer" in (await self._items.get([_LEASE])).get(_LEASE, {})

    async def withdraw_appeal(self) -> None:
        if self._appealing:
            await self._update("REMOVE appeal, volunteer ADD beat :one")
            self._appealing = False

    async def volunteer(self) -> None:
        await self._items.update(_LEASE, "SET volunteer = :one", "attribute_exists(appeal)", one=1)

    def require(self) -> None:
        if not self._renewing:
            raise self.refusal()

    def refusal(self) -> LeaseLost:
        table = f"the DynamoDB table {self._items.table}"
        if self.lost.is_set():
            return LeaseLost(f"Another hostler serve has taken over {table}.")
        return LeaseLost(f"This process does not hold the lease on {table}.")

    async def transact(self, actions: Sequence[Json]) -> dict[int, Json]:
        """Run `Items.transact` behind a fence, which takes up one of the transaction's actions."""
        name = self._name
        number = await self._fences.get()
        try:
            self.require()
            fence = {"Key": item(_fence(number)), "ConditionExpression": "holder = :me"}
            check = {"ConditionCheck": fence | placeholders(me=name)}
            failed = await self._items.transact([*actions, check])
        finally:
            self._fences.put_nowait(number)
        if len(actions) in failed:
            if name == self._name:  # otherwise this loss is known, and may have been undone since
                self._lose()
            raise self.refusal()
        return failed

    async def _read(self) -> _LeaseState:
        # The watch carries on from call to call, but a failure ends it: in an outage the counter
        # stands still because nobody can move it.
        before, self._seen = self._seen, None
        found = (await self._items.get([_LEASE])).get(_LEASE)
        self._seen = _LeaseState("", 0)
        if found:
            self._seen = _LeaseState(found.get("holder", {}).get("S", ""), int(found["beat"]["N"]))
        if self._seen != before:
            self._still_since = elapsed()
        theirs = found if found and self._seen.holder not in ("", self._name) else {}
        self.appealed = "appeal" in theirs
        self._on_leader(theirs.get("card", {}).get("S", ""))
        return self._seen

    async def _claim(self, seen: _LeaseState) -> bool:
        lease = {
            "Item": item(_LEASE, holder=self._name, beat=seen.beat + 1, card=self._address()),
            "ConditionExpression": "attribute_not_exists(pk) OR beat = :seen OR holder = :me",
            **placeholders(seen=seen.beat, me=self._name),
        }
        fences = [{"Item": item(_fence(number), holder=self._name)} for number in range(FENCES)]
        self._claimed = True
        self._claimed = not await self._items.transact([{"Put": put} for put in (lease, *fences)])
        return self._claimed

    async def _renew(self) -> None:
        """Only another's claim ends a lease. An outage does not, however long."""
        failing = False
        while True:
            await asyncio.sleep(self._timing.renew_s)
            try:
                sent_at = elapsed()
                beat = "SET card = :card ADD beat :one"
                if not await self._update(beat, card=self._address()):
                    return self._lose()
                self._moved(sent_at)
                failing = False
            except HostlerError as error:
                if not failing:
                    log.warning("could not renew the lease", error=str(error))
                failing = True

    def _moved(self, sent_at: float) -> None:
        """No rival's wait began before the counter moved. The margin allows for clock drift."""
        self._certain_until = sent_at + 0.8 * self._timing.expiry_s

    async def _update(self, change: str, **named: str) -> bool:
        ours = "holder = :me"
        return await self._items.update(_LEASE, change, ours, me=self._name, one=1, **named)

    def _lose(self) -> None:
        log.warning("lost the lease to another coordinator", table=self._items.table)
        self._stop_renewing()
        self._name, self._claimed = _new_name(), False
        self.lost.set()

    def _stop_renewing(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        self._renewing = None

    def _in_use(self, holder: str) -> LeaseLost:
        self._contested.set()
        return LeaseLost(
            f"Another replica leads on the DynamoDB table {self._items.table}: "
            f"{holder or 'it has just stopped'}."
        )


def _new_name() -> str:
    """Return a holder's name that people can read, and that differs for each term."""
    return f"process {os.getpid()} on {socket.gethostname()} ({secrets.token_hex(8)})"


def _fence(number: int) -> tuple[str, str]:
    return "meta", f"fence#{number}"
