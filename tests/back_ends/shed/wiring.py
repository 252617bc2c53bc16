from contextlib import asynccontextmanager

from aiohttp.test_utils import TestServer

from tests.back_ends.children import Children
from tests.back_ends.shed.provider import Shed


@asynccontextmanager
async def open_provider(leader):
    shed = Shed(leader, Children(leader.config.state_dir / "shed"))
    async with TestServer(shed.mailboxes()) as server:
        shed.url = f"http://127.0.0.1:{server.port}"
        yield shed
