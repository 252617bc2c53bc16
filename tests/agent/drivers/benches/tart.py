import contextlib
import plistlib

from hostler.agent.drivers import handover
from hostler.agent.drivers.tart import cli, driver, network, pulls
from hostler.agent.drivers.tart.driver import open_driver
from hostler.core.model.settings import AgentSettings
from tests.agent.drivers.bench import Bench
from tests.fakes.tart import FakeTart
from tests.support.machines.sandbox import require_sandbox

SETTINGS = AgentSettings(driver="tart", labels=frozenset({"macos"}), slots=2, image="sequoia")


@contextlib.contextmanager
def stand_in(monkeypatch, folder):
    require_sandbox()
    with contextlib.closing(FakeTart(folder)) as tart:
        for name, value in tart.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(handover, "RETRY_S", 0.1)
        monkeypatch.setattr(cli, "POLL_S", 0.01)
        monkeypatch.setattr(driver, "MIN_FREE_GIB", 1)
        monkeypatch.setattr(pulls, "SPARE_GIB", 0)
        monkeypatch.setattr(network, "DHCP_SETTINGS", folder / "dhcp.plist")
        network.DHCP_SETTINGS.write_bytes(plistlib.dumps({"bootpd": {"DHCPLeaseTimeSecs": 600}}))
        tart.add_image("sequoia")
        yield tart


@contextlib.asynccontextmanager
async def open_bench(request, folder):
    with stand_in(request.getfixturevalue("monkeypatch"), folder):
        yield Bench(
            settings=SETTINGS,
            open_driver=open_driver,
            ending="sudo shutdown -h now",
            keeps_log=False,
        )
