import contextlib

import pytest

from hostler.agent.drivers.process import driver as process
from hostler.core.model.settings import AgentSettings, Network


@pytest.fixture
async def open_driver(tmp_path, processes):
    """Open process drivers on one folder, and destroy whatever they leave."""
    async with contextlib.AsyncExitStack() as stack:

        async def open_driver(image=""):
            settings = AgentSettings(driver="process", labels=frozenset(), slots=1, image=image)
            opening = process.open_driver(settings, tmp_path / "state", Network())
            return await stack.enter_async_context(opening)

        yield open_driver
        last = await open_driver()
        for instance_id in await last.list():
            await last.destroy(instance_id)
