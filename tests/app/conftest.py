import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from hostler import app
from hostler.app.service import Service
from hostler.config import load
from tests.support.serve import ON_DEMAND, TOKEN
from tests.support.waiting import until


@pytest.fixture
def running(serve):
    """What `serve` runs, in this process. Without `slots` it has no agent."""

    def read():
        return load(serve.config, serve.env)

    @asynccontextmanager
    async def running(pool=ON_DEMAND, slots=0):
        serve.configure(pool, slots=slots)
        stopping, headers = asyncio.Event(), {"Authorization": f"Bearer {TOKEN}"}
        async with (
            aiohttp.ClientSession(serve.url, headers=headers) as http,
            app.assemble(config := read()) as replica,
        ):
            service = Service(replica, config)
            task = asyncio.create_task(service.run(until=stopping))
            try:
                await until(lambda: replica.router.leading)
                yield SimpleNamespace(
                    replica=replica, http=http, reload=lambda: service.reload(read)
                )
            finally:
                stopping.set()
                await task

    return running
