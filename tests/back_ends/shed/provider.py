import asyncio
import hashlib

import msgspec
from aiohttp import web

from hostler.core.model.machines import Instance
from hostler.core.ports import Capacity, Gone, Heard, Launched, Listing, Provider, Request
from hostler.guest.bundle import render_user_data
from hostler.guest.protocol import Report
from hostler.guest.settings import Settings
from tests.back_ends.shed.settings import ShedNeeds

PLACE = "shed"


class Shed(Provider):
    def __init__(self, leader, children):
        self.url = ""
        self._leader = leader
        self._children = children
        self._opened_at = leader.clock()
        self._instances = {}
        self._bundles = {}
        self._orders = {}
        self._exits = {}
        self._events = asyncio.Queue()

    def capacity(self, pool, unresolved):
        taken = {*self._instances, *(launch.id for launch in unresolved)}
        return Capacity(max(0, pool.needs_of(ShedNeeds).stalls - len(taken)), "the shed is full")

    def prepare(self, pool, count, unresolved):
        return [Request(1, {"image": str(pool.needs_of(ShedNeeds).image)})] * count

    async def launch(self, launch):
        if (name := launch.id) not in self._instances:  # A replay makes no more.
            self._instances[name] = Instance(name, launch.id, PLACE)
            self._bundles[name] = self._leader.bundle_for(launch.pool)
            digest = hashlib.sha256(self._bundles[name]).hexdigest()
            settings = self._children.localise(
                Settings(digest, "", name, f"{self.url}/{name}", "-")
            )
            await self._children.start(name, launch.request["image"], render_user_data(settings))
            self._exits[name] = asyncio.create_task(self._children.wait(name))
            self._exits[name].add_done_callback(lambda _: self._events.put_nowait(Gone(name)))
        return Launched((self._instances[name],))

    async def end(self, instance):
        await self._children.end(instance.id)
        self._instances.pop(instance.id, None)

    async def list(self):
        return Listing(tuple(self._instances.values()), frozenset({PLACE}))

    async def send(self, instance, orders):
        self._orders[instance.id] = orders

    async def events(self, known=()):
        while True:
            yield await self._events.get()

    def readable_since(self, instance):
        return self._opened_at

    def mailboxes(self):
        """The guest's side of the mail. It polls, so nothing here has to wait."""

        async def bundle(request):
            return web.Response(body=self._bundles[request.match_info["name"]])

        async def orders(request):
            found = self._orders.get(request.match_info["name"])
            return web.Response(body=msgspec.json.encode(found) if found else b"")

        async def report(request):
            said = msgspec.json.decode(await request.read(), type=Report)
            self._events.put_nowait(Heard(request.match_info["name"], said))
            return web.Response(status=204)

        app = web.Application()
        app.router.add_get("/{name}/bundle", bundle)
        app.router.add_get("/{name}/orders", orders)
        app.router.add_put("/{name}/report", report)
        return app
