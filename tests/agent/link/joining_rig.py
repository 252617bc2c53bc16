"""The real inventory, routes and TLS on loopback, and hosts with a fake driver that dial it."""

import asyncio
import contextlib
import time

from aiohttp import web
from msgspec.structs import replace

from hostler.agent.daemon import remote
from hostler.agent.link.dialling import dialler
from hostler.agent.link.joining import Token
from hostler.agent.tasks import cancel
from hostler.core.model.settings import Config, HostConfig, Network, ServerSettings
from hostler.providers.agents.inventory import Inventory
from hostler.providers.agents.links import Links
from hostler.providers.agents.provider import AgentsProvider
from hostler.web import tls
from hostler.web.server import listening
from tests.agent.rig import INSTALLATION, Host
from tests.fakes.store import Disk, MemoryStore
from tests.support.serve import free_port
from tests.support.waiting import until


class Hub:
    """A coordinator's side of joining. Its disk and its port outlast each `running`."""

    def __init__(self, folder):
        self.folder = folder
        self.disk = Disk()
        self.skew_s = 0
        self.port = free_port()
        server = ServerSettings(port=self.port, url=f"https://localhost:{self.port}")
        self.config = Config(state_dir=folder / "hub", server=server, github=None, pools=())
        self.serve(self_signed=True)

    def serve(self, ca_pem="", **keys):
        server = replace(self.config.server, **{"self_signed": False} | keys)
        self.config = replace(self.config, server=server, network=Network(ca_pem=ca_pem))

    def clock(self):
        return time.time() + self.skew_s

    @contextlib.asynccontextmanager
    async def running(self):
        with contextlib.closing(MemoryStore(self.disk)) as self.store:
            await self.store.lease.take()
            self.provider = AgentsProvider(INSTALLATION, lambda _: b"the bundle", self.clock)
            self.inventory = Inventory(self.store, self.provider, self.clock)
            await self.inventory.load()
            self.links = Links(self.inventory, self.provider, INSTALLATION)
            app = web.Application()
            app.add_routes(self.links.routes())
            app.on_shutdown.append(self.links.close)
            server = self.config.server
            certificate = tls.certificate(server, self.config.state_dir)
            async with listening(app, server, certificate and certificate.context):
                yield self

    async def token(self, name="", ttl_s=3600):
        address, self.caveats = tls.address(self.config)
        return Token(address, (await self.inventory.invite(name, ttl_s))[0])

    async def joined(self, name, **network):
        host = Remote(self.folder, name, **network)
        await host.join(await self.token(name))
        return host

    def online(self):
        return [info.name for info in self.provider.agents() if info.connected]

    def error(self, name):
        line = self.links.lines.get(self.inventory.members()[name].id)
        return line.error if line else ""

    @contextlib.asynccontextmanager
    async def linked(self, host):
        async with host.dialling():
            await until(lambda: host.member.name in self.online(), timeout=10)
            yield


class Remote(Host):
    def __init__(self, folder, name, **network):
        super().__init__(folder, name)
        self.config = HostConfig(
            state_dir=self.folder, network=Network(**network), agent=self.settings
        )

    async def join(self, token, name="", allow_http=False):
        self.member = await remote.join(self.config, token, name, allow_http=allow_http)
        return self.member

    def dialler(self):
        return dialler(self.member.address, self.config.network)

    async def link(self, work):
        async with self.dialler() as coordinator:
            return await coordinator.link(self.member.credential, work)

    @contextlib.asynccontextmanager
    async def dialling(self):
        async with self.daemon() as self.running, self.dialler() as coordinator:
            self.task = asyncio.create_task(
                remote.stay_linked(self.running, coordinator, self.member.credential)
            )
            try:
                yield
            finally:
                await cancel([self.task])


class Relay:
    """A proxy before a loopback port: a reverse one, or one that takes CONNECT."""

    def __init__(self, port, *, strip=b""):
        self.heads = []
        self.frozen = False  # it drops every byte, and closes nothing
        self._to, self._strip = port, strip
        self._writers = []

    @contextlib.asynccontextmanager
    async def running(self, context=None):
        async with await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=context) as server:
            self.port = server.sockets[0].getsockname()[1]
            try:
                yield self
            finally:
                for writer in self._writers:
                    writer.transport.abort()

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError, EOFError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            replies, onward = await asyncio.open_connection("127.0.0.1", self._to)
            self._writers += [writer, onward]
            if head.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                onward.write(head.replace(self._strip, b"", 1))
            await asyncio.gather(self._copy(reader, onward), self._copy(replies, writer))

    async def _copy(self, reader, writer):
        while data := await reader.read(2**16):
            if not self.frozen:
                writer.write(data)
        if not self.frozen:
            writer.close()
