"""Who answers a request: this replica's term, or the replica that leads."""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from aiohttp import web

from hostler.agent.link.joining import LINK_PATH
from hostler.net.replies import answer, error
from hostler.web.in_flight import InFlight
from hostler.web.replicas.addresses import LeaderInfo, decode_info
from hostler.web.replicas.forwarding import FORWARDED_HEADER, Forwarder, Unreachable

WAIT_FOR_LEADER_S = 5  # a hand-over takes less, so callers do not notice one
MAX_WAITING = 1000
RETRY_AFTER_S = 2
LINKS_CLOSE_WITHIN_S = 0.5


@dataclass(frozen=True)
class _Leader:
    info: LeaderInfo
    replaced: asyncio.Event


class LeaderRouter:
    def __init__(self, own_url: str, forwarder: Forwarder) -> None:
        self._own_url = own_url
        self._forwarder = forwarder
        self._term: web.UrlDispatcher | None = None
        self._requests = InFlight()
        self._links = InFlight()
        self._leader: _Leader | None = None
        self._filled = asyncio.Event()
        self._waiting = asyncio.Semaphore(MAX_WAITING)

    @property
    def leading(self) -> bool:
        return self._term is not None

    @property
    def leader(self) -> LeaderInfo | None:
        """The other replica that last held the lease."""
        return self._leader.info if self._leader else None

    @contextlib.contextmanager
    def held(self, routes: Iterable[web.RouteDef]) -> Iterator[None]:
        """Answer with these routes, for a term."""
        self._term = web.UrlDispatcher()
        self._term.add_routes(routes)
        self._wake()
        try:
            yield
        finally:
            self._term = None

    async def vacate(self, within_s: float) -> None:
        """Let the term's requests finish. New ones wait for the next term."""
        self._term = None
        await self._requests.finish(within_s)

    async def clear(self) -> None:
        """End whatever is left of a term, so that none of it writes behind the next one's back."""
        await self.vacate(0)
        await self._links.finish(LINKS_CLOSE_WITHIN_S)

    def follow(self, encoded: str) -> None:
        """Take note of the lease's holder: "" if that is nobody else."""
        before, info = self._leader, decode_info(encoded)
        if before and info and before.info.address.url == info.address.url:
            self._leader = _Leader(info, before.replaced)  # its certificate may be renewed
            return
        if before:
            before.replaced.set()  # a frozen leader would never hang up
        self._leader = _Leader(info, asyncio.Event()) if info else None
        self._wake()

    async def close(self, _: web.Application) -> None:
        self.follow("")

    async def handle(self, request: web.Request) -> web.StreamResponse:
        await self._await_leader(request)
        if self._term is not None:
            return await self._answer(request, self._term)
        if (leader := self._next_hop(request)) is None:
            return _no_leader(self._why_none(request))
        try:
            return await self._forwarder.forward(request, leader.info.address, leader.replaced)
        except Unreachable as cause:
            return _no_leader(str(cause))

    async def _answer(self, request: web.Request, term: web.UrlDispatcher) -> web.StreamResponse:
        is_link = request.path == LINK_PATH  # it lasts, and has bounds of its own
        try:
            async with (self._links if is_link else self._requests).one():
                found = await term.resolve(request)
                request.match_info.update(found)
                return await (found.handler(request) if is_link else answer(request, found.handler))
        except TimeoutError:
            return _no_leader("The coordinator reloaded or stopped before it had answered.")

    async def _await_leader(self, request: web.Request) -> None:
        if self._waiting.locked():
            return
        with contextlib.suppress(TimeoutError):
            async with self._waiting, asyncio.timeout(WAIT_FOR_LEADER_S):
                while not (self.leading or self._next_hop(request)):
                    await self._filled.wait()

    def _next_hop(self, request: web.Request) -> _Leader | None:
        """A request is passed on once at most, so replicas that disagree make no loop."""
        if self._leader is None or FORWARDED_HEADER in request.headers:
            return None
        return None if self._leader.info.address.url == self._own_url else self._leader

    def _why_none(self, request: web.Request) -> str:
        if self._leader is None:
            return "No replica leads: one is taking over, or this one cannot reach the store."
        if FORWARDED_HEADER in request.headers:
            return (
                f"This was passed to {self._own_url}, which does not lead. If that goes on, check "
                "that each server.replica_url reaches one replica, and no load balancer."
            )
        return (
            f"The lease is held by another process at this replica's address, {self._own_url}. "
            "After a crash that clears in 15 s; if not, give each replica its own "
            "server.replica_url."
        )

    def _wake(self) -> None:
        self._filled.set()
        self._filled = asyncio.Event()


def _no_leader(reason: str) -> web.Response:
    response = error(503, reason)
    response.headers["Retry-After"] = str(RETRY_AFTER_S)
    return response
