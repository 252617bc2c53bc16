"""Loopback servers for what a well-behaved GitHub never does, and a forward proxy."""

import asyncio
import base64
import time
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from yarl import URL

from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import GitHubSettings, Network, TokenAuth
from hostler.github import connect

TOKEN = "ghp_not-for-printing"
ACME = Scope("acme")


@asynccontextmanager
async def serving(handler, *, tls=None):
    """Answer every request with `handler`. Yields the address, and the requests as they come."""
    requests = []

    async def record(request):
        requests.append(request)
        response = handler(request)
        return await response if asyncio.iscoroutine(response) else response

    runner = web.ServerRunner(web.Server(record, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}", requests
    finally:
        await runner.cleanup()


def client(url, token=TOKEN, **network):
    settings = GitHubSettings(url=url, auth=TokenAuth(Secret(token)), scopes=(ACME,))
    return connect(settings, Network(**network), time.time)


def runners_page(ids=(), *, total=None, next_page=None):
    runners = [{"id": n, "name": f"r{n}", "status": "online", "busy": False} for n in ids]
    return web.json_response(
        {"total_count": len(runners) if total is None else total, "runners": runners},
        headers={"Link": f'<{next_page}>; rel="next"'} if next_page else {},
    )


def no_runners(request):
    return runners_page()


@asynccontextmanager
async def proxying(login):
    """A proxy that wants "user:password". Yields its host and port, and the heads that it saw."""
    heads, tasks = [], []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        tasks.append(asyncio.current_task())
        head = await reader.readuntil(b"\r\n\r\n")
        heads.append(head.decode())
        if b"Basic " + base64.b64encode(login.encode()) not in head:
            writer.write(b"HTTP/1.1 407 Who Are You\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        method, target, _ = head.decode().split(" ", 2)
        port = URL(f"//{target}" if method == "CONNECT" else target).port
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
        await asyncio.gather(*tasks)
