import contextlib

from hostler.agent.drivers.process.driver import open_driver
from hostler.core.model.settings import AgentSettings
from tests.agent.drivers.bench import Bench


@contextlib.asynccontextmanager
async def open_bench(request, folder):
    request.getfixturevalue("processes")  # fails the test if any is left
    settings = AgentSettings(driver="process", labels=frozenset(), slots=2)
    yield Bench(settings=settings, open_driver=open_driver)
