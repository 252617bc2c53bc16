from contextlib import asynccontextmanager

from hostler.agent.drivers.port import Reach, State
from hostler.agent.settings import driver_of
from hostler.core.ports import Capacity
from tests.back_ends.children import Children


@asynccontextmanager
async def open_driver(settings, folder, network):
    yield BareDriver(Children(folder / "machines", driver_of(settings).shell))


class BareDriver:
    reach = Reach.LOOPBACK
    docker = "none"
    engine = ""
    breach = "its machines are plain processes: use another driver"

    def __init__(self, children):
        self._children = children

    def localise(self, settings):
        return self._children.localise(settings)

    async def capacity(self):
        return Capacity(100)

    async def create(self, instance_id, shape, user_data, mailbox_url=""):
        await self._children.start(instance_id, shape.image, user_data)

    async def list(self):
        return {
            name: State.RUNNING if child.returncode is None else State.ENDED
            for name, child in self._children.all.items()
        }

    async def ended(self, instance_id):
        await self._children.wait(instance_id)
        return "it exited"

    async def log_tail(self, instance_id):
        return ""

    async def destroy(self, instance_id):
        await self._children.end(instance_id)
