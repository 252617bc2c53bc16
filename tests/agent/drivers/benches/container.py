import contextlib

from hostler.agent.drivers.container.driver import open_driver
from hostler.agent.drivers.container.settings import ContainerSettings
from hostler.agent.link.messages import Shape
from hostler.core.model.settings import AgentSettings
from tests.agent.drivers.bench import Bench
from tests.support.machines import dockerd


@contextlib.asynccontextmanager
async def open_bench(request, folder, program="dockerd"):
    own = ContainerSettings(socket=dockerd.shared(request, program).socket, pull="never")
    settings = AgentSettings(
        driver="container", labels=frozenset(), slots=2, image=dockerd.IMAGE, own=own
    )
    yield Bench(settings=settings, open_driver=open_driver, impossible=Shape("localhost/missing"))
