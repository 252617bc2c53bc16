"""`/api/v1/`: what the coordinator knows, as JSON."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from aiohttp import web

from hostler import __version__
from hostler.coordinator.operator.views import JobView, MachineView, Views
from hostler.net.replies import error, reply

PAGE = 200
_MAX_ID_DIGITS = 19

_Ended = Callable[[int, str], Awaitable[tuple[Sequence[JobView | MachineView], str]]]


class Api:
    def __init__(
        self,
        views: Views,
        of_providers: Callable[[], Mapping[str, object]],  # the fields that they add to the status
        problems: Callable[[], list[str]],
        leader: str | None,  # this replica's address; None on a store that has no replicas
    ) -> None:
        self._views = views
        self._of_providers = of_providers
        self._problems = problems
        self._leader = leader

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/v1/status", self._status),
            web.get("/api/v1/machines", self._machines),
            web.get("/api/v1/jobs", self._jobs),
            web.get("/api/v1/jobs/{id}", self._job),
        ]

    async def _status(self, _: web.Request) -> web.Response:
        return reply(
            {
                "installation": self._views.installation,
                "version": __version__,
                "leader": self._leader,
                "pools": self._views.pools(),
                **self._of_providers(),
                "problems": self._problems(),
            }
        )

    async def _machines(self, request: web.Request) -> web.Response:
        views = self._views
        return await _listing(request, "machines", views.live_machines, views.ended_machines)

    async def _jobs(self, request: web.Request) -> web.Response:
        return await _listing(request, "jobs", self._views.live_jobs, self._views.ended_jobs)

    async def _job(self, request: web.Request) -> web.Response:
        text = request.match_info["id"]
        is_id = text.isdecimal() and len(text) <= _MAX_ID_DIGITS
        if job := is_id and await self._views.job(int(text)):
            return reply(job)
        return error(404, "No webhook or poll has shown a job with that id.")


async def _listing(
    request: web.Request,
    name: str,
    live: Callable[[], Sequence[JobView | MachineView]],
    ended: _Ended,
) -> web.Response:
    """The live ones; with `all`, the ended ones too, newest first and a page at a time."""
    if request.query.get("all", "").lower() in ("", "0", "false"):
        return reply({name: live()})
    cursor = request.query.get("cursor", "")
    first = [] if cursor else live()
    try:
        page, cursor = await ended(PAGE, cursor)
    except ValueError:
        return error(400, "That cursor is not from a Link header of this API.")
    # A record that ended while the store was being read is in both lists. The later copy wins.
    latest = {item.id: item for item in (*first, *page)}
    response = reply({name: list(latest.values())})
    if cursor:
        response.headers["Link"] = f'<{request.rel_url.update_query(cursor=cursor)}>; rel="next"'
    return response
