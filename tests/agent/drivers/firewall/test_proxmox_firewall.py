"""The rules that a clone is given. The stand-in keeps them, and no packet meets them."""

import asyncio
import ipaddress

import pytest
from msgspec.structs import replace

from hostler.agent.drivers import handover
from hostler.agent.drivers.proxmox import firewall
from hostler.agent.drivers.proxmox.driver import open_driver
from hostler.agent.link.messages import Shape
from hostler.core.model.errors import Refused
from hostler.core.model.settings import Network
from tests.agent.drivers.benches._handover import LASTING
from tests.agent.drivers.benches.proxmox import settings_for, stand_in


@pytest.fixture
async def pve(monkeypatch, tmp_path):
    async with stand_in(monkeypatch, tmp_path) as pve:
        yield pve


@pytest.fixture
def opened(pve, tmp_path):
    return lambda **keys: open_driver(replace(settings_for(pve), **keys), tmp_path / "s", Network())


def action(vm, address, port=80):
    for rule in vm.rules:
        networks = [ipaddress.ip_network(each) for each in rule.get("dest", "").split(",") if each]
        here = not networks or any(ipaddress.ip_address(address) in each for each in networks)
        if rule["enable"] and here and rule.get("dport", str(port)) == str(port):
            return rule["action"]
    return "ACCEPT"


async def test_a_clone_has_its_rules_ahead_of_the_templates_before_it_starts(
    pve, opened, monkeypatch
):
    async def hand_over(*_):
        pass

    monkeypatch.setattr(handover, "hand_over", hand_over)
    monkeypatch.setattr(firewall.firewall, "host_interfaces", list)
    monkeypatch.setattr(firewall, "PRINT_NAME_SERVERS", "true")
    pve.vms[9000].config["net1"] = "virtio=BC:24:11:00:00:02,firewall=0,bridge=vmbr1"
    pve.vms[9000].rules.append({"type": "out", "action": "ACCEPT", "enable": 1})
    async with opened(firewall_allow=("10.8.0.0/16",)) as driver:
        shape = Shape(endpoints=("10.9.0.6:3128",))
        await driver.create("a", shape, LASTING, "https://10.9.0.7:4000/machines/a")
        assert driver.breach == ""
    _, vm = pve.named("a")
    assert [vm.config[key].split(",")[1:] for key in ("net0", "net1")] == [
        ["bridge=vmbr0", "firewall=1"],
        ["bridge=vmbr1", "firewall=1"],
    ]
    assert (vm.firewall["enable"], vm.firewall["policy_in"]) == (1, "DROP")
    for to in (("192.0.2.9",), ("10.8.1.1",), ("10.9.0.6", 3128), ("10.9.0.7", 4000)):
        assert action(vm, *to) == "ACCEPT", to
    assert action(vm, "192.168.1.1", 53) == "ACCEPT"
    for to in ("203.0.113.2", "2001:db8:7::2", "203.0.113.50", "10.9.0.7", "169.254.169.254"):
        assert action(vm, to) == "REJECT", to
    handlers = [call[0] for call in pve.calls]
    assert not {"rule", "firewall"} & set(handlers[handlers.index("start") :])


@pytest.mark.parametrize("name_server", ["192.168.1.1", "203.0.113.2", "fe80::1"])
async def test_port_53_of_the_host_is_open_only_if_that_is_the_name_server(
    pve, opened, monkeypatch, name_server
):
    async def hand_over(*_):
        pass

    monkeypatch.setattr(handover, "hand_over", hand_over)
    scope = "%eth0" if ":" in name_server else ""
    listing = f"nameserver 127.0.0.53\\nnameserver {name_server}{scope}\\n"
    monkeypatch.setattr(firewall, "PRINT_NAME_SERVERS", f"printf '%b' '{listing}'")
    async with opened() as driver:
        for name in "ab":
            await driver.create(name, Shape(), LASTING)
    closed = {"203.0.113.2", "2001:db8:7::2", "fe80::1", "169.254.169.254", "127.0.0.53"}
    for name in "ab":
        _, vm = pve.named(name)
        tried = closed | {name_server}
        assert {to for to in tried if action(vm, to, 53) == "ACCEPT"} == {name_server}
        assert action(vm, name_server, 22) == "REJECT"
    # The second clone has its name server from the start of its boot.
    handlers = [call[0] for call in reversed(pve.calls)]
    assert "rule" not in handlers[: handlers.index("start")]


async def test_user_data_waits_until_the_node_has_read_the_rules(pve, opened, monkeypatch):
    waits, sleep = [], asyncio.sleep

    async def noted(seconds):
        if seconds > 1000:
            waits.append(await driver.log_tail("a"))
        await sleep(min(seconds, 0.01))

    monkeypatch.setattr(firewall, "TAKES_EFFECT_S", 2000)
    monkeypatch.setattr(asyncio, "sleep", noted)
    async with opened() as driver:
        await driver.create("a", Shape(), f"echo ran >{handover.LINUX.log_file}; {LASTING}")
    assert waits == [""]


@pytest.mark.parametrize(
    ("options", "denied", "mend"),
    [({}, set(), "Datacenter > Firewall"), ({"enable": 1}, {"VM.Config.Network"}, "grant it")],
)
async def test_without_its_firewall_a_node_is_not_isolated_but_still_makes_vms(
    pve, opened, options, denied, mend
):
    pve.firewall, pve.denied = options, denied
    async with opened() as driver:
        assert mend in driver.breach
        await driver.create("a", Shape(), LASTING)
    async with opened(firewall="external") as driver:
        assert driver.breach == ""
        await driver.create("b", Shape(), LASTING)
    assert not pve.count("rule")


async def test_a_node_that_was_offered_as_isolated_starts_nothing_unconfined(pve, opened):
    pve.away = True
    async with opened() as driver:
        pve.away, pve.firewall = False, {"enable": 0}
        assert driver.breach == ""
        with pytest.raises(Refused, match="firewall is off"):
            await driver.create("a", Shape(), LASTING)
    assert not pve.count("start")
