import contextlib

from hostler.core.model.settings import AgentSettings
from tests.agent.drivers.bench import Bench
from tests.agent.fake_driver import FakeDriver


@contextlib.asynccontextmanager
async def open_bench(request, folder):
    driver = FakeDriver()
    driver.missing_images = {"/missing"}
    driver.last_words = lambda user_data: user_data if user_data.endswith("the end") else None
    yield Bench(
        settings=AgentSettings(driver="fake", labels=frozenset(), slots=2),
        open_driver=lambda *_: contextlib.nullcontext(driver),
        ending="the end".rjust(20_000),
        no_guest="the fake's machines run nothing",
    )
