"""`/api/v1/search/`: one filtered page of machines, jobs or claims, so a big fleet stays here."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from hostler.coordinator import Context
from hostler.coordinator.operator.views import JobView, MachineView, Views
from hostler.core.ports import Clock
from hostler.net.replies import reply
from hostler.net.requests import whole_number

MAX_ROWS = 200
MAX_QUERY_CHARS = 200
MAX_ENDED = 500
ENDED_FRESH_S = 10

_ENDED = "ended"
_T = TypeVar("_T")


class ClaimView(Struct):
    label: str
    run_id: int
    repository: str
    pool: str
    machines: int = 0
    busy: int = 0


class Page(Struct, Generic[_T]):
    now: float
    total: int
    offset: int
    rows: list[_T]


_Row = MachineView | JobView | ClaimView


class Search:
    def __init__(self, ctx: Context, views: Views) -> None:
        self._ctx = ctx
        self._views = views
        self._ended_machines = _Ended(views.ended_machines, ctx.clock)
        self._ended_jobs = _Ended(views.ended_jobs, ctx.clock)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/search/machines", self._machines),
            web.get("/api/v1/search/jobs", self._jobs),
            web.get("/api/v1/search/claims", self._claims),
        ]

    async def _machines(self, request: web.Request) -> web.Response:
        ended = request.query.get("status") == _ENDED
        rows = await self._ended_machines.get() if ended else self._views.live_machines()
        return self._page(request, rows)

    async def _jobs(self, request: web.Request) -> web.Response:
        ended = request.query.get("status") == _ENDED
        rows = await self._ended_jobs.get() if ended else self._views.live_jobs()
        return self._page(request, rows)

    async def _claims(self, request: web.Request) -> web.Response:
        claims: dict[tuple[str, str], ClaimView] = {}
        for machine in self._ctx.records.machines.live.values():
            if claim := machine.claim:
                first = ClaimView(claim.label, claim.run_id, claim.repository.name, machine.pool)
                view = claims.setdefault((machine.pool, claim.label), first)
                view.machines += 1
                view.busy += machine.busy
        return self._page(request, [claims[key] for key in sorted(claims)])

    def _page(self, request: web.Request, rows: Sequence[_Row]) -> web.Response:
        limit = whole_number(request, "limit", default=50, least=1, most=MAX_ROWS)
        offset = whole_number(request, "offset", default=0, least=0, most=10**9)
        if pool := request.query.get("pool"):
            rows = [row for row in rows if row.pool == pool]
        if statuses := set(request.query.get("status", "").split(",")) - {"", _ENDED}:
            rows = [row for row in rows if _status(row) in statuses]
        if words := request.query.get("q", "")[:MAX_QUERY_CHARS].casefold().split():
            rows = [row for row in rows if all(map(_text(row).__contains__, words))]
        # A list can shrink under the page that someone is on.
        offset = min(offset, max(0, len(rows) - 1) // limit * limit)
        page = [
            replace(row, log="") if isinstance(row, MachineView) else row
            for row in rows[offset : offset + limit]
        ]
        return reply(Page(now=self._ctx.clock(), total=len(rows), offset=offset, rows=page))


def _status(row: _Row) -> str:
    if isinstance(row, ClaimView):
        return ""
    return "busy" if isinstance(row, MachineView) and row.busy else row.status


def _text(row: _Row) -> str:
    """What `q` is looked for in."""
    fields: tuple[object, ...]
    match row:
        case MachineView():
            fields = row.id, row.instance_id, row.runner_name, row.job_id, row.reason, _status(row)
        case JobView():
            fields = row.id, row.repository, row.name, row.conclusion, *row.labels
        case ClaimView():
            fields = row.label, row.repository
    return " ".join(str(each) for each in (row.pool, row.run_id, *fields) if each).casefold()


class _Ended(Generic[_T]):
    """The latest to end, read from the store at most every `ENDED_FRESH_S`."""

    def __init__(
        self, read: Callable[[int, str], Awaitable[tuple[list[_T], str]]], clock: Clock
    ) -> None:
        self._read = read
        self._clock = clock
        self._rows: list[_T] = []
        self._read_at = -math.inf

    async def get(self) -> list[_T]:
        if self._clock() - self._read_at >= ENDED_FRESH_S:
            self._rows, _ = await self._read(MAX_ENDED, "")
            self._read_at = self._clock()
        return self._rows
