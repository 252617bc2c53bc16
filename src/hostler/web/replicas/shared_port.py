"""One port for both plain HTTP and TLS.

Behind a proxy that ends TLS the listener is plain, yet replicas pass each other their callers'
tokens. Answering TLS on the same port gives them that with no second port to open or configure.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web

FIRST_BYTE_WITHIN_S = 75  # A proxy may open a connection well before it has a request.
_TLS_HANDSHAKE = b"\x16"  # No HTTP request starts with this byte.


class SharedPortSite(web.BaseSite):
    def __init__(
        self, runner: web.BaseRunner, host: str, port: int, tls: ssl.SSLContext, backlog: int
    ) -> None:
        super().__init__(runner, backlog=backlog)
        self._address = host, port
        self._tls = tls
        self._sorting: set[asyncio.Task[None]] = set()

    @property
    def name(self) -> str:
        return "{}:{}".format(*self._address)

    async def start(self) -> None:
        await super().start()
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Accepted(self._sort), *self._address, backlog=self._backlog
        )

    async def stop(self) -> None:
        await super().stop()
        for task in self._sorting:
            task.cancel()
        await asyncio.gather(*self._sorting, return_exceptions=True)

    def _sort(self, connection: socket.socket) -> None:
        task = asyncio.create_task(self._serve(connection))
        self._sorting.add(task)
        task.add_done_callback(self._sorting.discard)

    async def _serve(self, connection: socket.socket) -> None:
        handler = self._runner.server
        assert handler
        with connection, suppress(OSError):  # The caller hung up, was silent, or refused our TLS.
            if first := await _first_byte(connection):
                await asyncio.get_running_loop().connect_accepted_socket(
                    handler,
                    socket.socket(fileno=connection.detach()),
                    ssl=self._tls if first == _TLS_HANDSHAKE else None,
                )


class _Accepted(asyncio.Protocol):
    """Takes a new connection from its transport, before that has read from it."""

    def __init__(self, hand_over: Callable[[socket.socket], None]) -> None:
        self._hand_over = hand_over

    def connection_made(self, transport: Any) -> None:
        with suppress(OSError):  # With no descriptor to spare, the connection is dropped.
            self._hand_over(transport.get_extra_info("socket").dup())
        transport.abort()


async def _first_byte(connection: socket.socket) -> bytes:
    """Wait for it, and leave it to be read again."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await asyncio.wait_for(readable.wait(), FIRST_BYTE_WITHIN_S)
    finally:
        loop.remove_reader(connection)
    return connection.recv(1, socket.MSG_PEEK)
