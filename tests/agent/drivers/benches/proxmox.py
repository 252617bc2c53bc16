import contextlib

from hostler.agent.drivers import handover
from hostler.agent.drivers.proxmox import api, driver, firewall
from hostler.agent.drivers.proxmox.driver import open_driver
from hostler.agent.drivers.proxmox.settings import ProxmoxSettings
from hostler.core.backoff import Exponential
from hostler.core.model.secret import Secret
from hostler.core.model.settings import AgentSettings
from tests.agent.drivers.bench import Bench
from tests.fakes.proxmox import TOKEN, FakeProxmox
from tests.support.machines.sandbox import require_sandbox


@contextlib.asynccontextmanager
async def stand_in(monkeypatch, folder):
    require_sandbox()
    monkeypatch.setattr(handover, "RETRY_S", 0.01)
    monkeypatch.setattr(api, "POLL", Exponential(0.005, 0.02))
    monkeypatch.setattr(driver, "POLL_S", 0.02)
    monkeypatch.setattr(firewall, "TAKES_EFFECT_S", 0)
    async with FakeProxmox(folder / "pve") as pve:
        pve.add_template(9000, "debian")
        yield pve


def settings_for(pve, image="debian", **own):
    usual = {"token": Secret(TOKEN), "fingerprint": pve.fingerprint, "agent_address": "127.0.0.1"}
    own = ProxmoxSettings(url=pve.url, node="pve", **usual | own)
    return AgentSettings(
        driver="proxmox", labels=frozenset({"linux"}), slots=2, image=image, own=own
    )


@contextlib.asynccontextmanager
async def open_bench(request, folder):
    async with stand_in(request.getfixturevalue("monkeypatch"), folder) as pve:
        yield Bench(
            settings=settings_for(pve), open_driver=open_driver, ending="poweroff", keeps_log=False
        )
