"""What a real VM reaches. Its QEMU runs in the test's own namespace: see `surroundings`."""

import ipaddress
import shutil

import psutil
import pytest

from hostler.agent.drivers.qemu import driver, packet_filter
from hostler.agent.link.messages import Shape
from hostler.core.model.settings import AgentSettings, Network
from tests.support.machines import surroundings as net
from tests.support.machines import vm
from tests.support.serve import processes_in
from tests.support.waiting import until

TIMEOUT_S = 300
SET_UP = """#!/bin/bash
busybox udhcpc -i eth0 -n -q -s /bin/true
ip route add default via 10.0.2.2
ip address add fec0::15/64 dev eth0 nodad
ip -6 route replace default via fec0::2
"""
CLOSED = {
    "loopback": ("10.0.2.2", 8080),
    "loopback v6": ("fec0::2", 8080),
    "host": (net.HOST, 8080),
    "host v6": (net.HOST_V6, 8080),
    "neighbour": (net.NEIGHBOUR, 8080),
    "lan": (net.LAN, 8080),
    "other port of the proxy": (net.PROXY, 8081),
}
WANTED = {
    "internet": (net.INTERNET, 8080),
    "internet v6": (net.INTERNET_V6, 8080),
    "proxy": (net.PROXY, 8080),
    "opened port of loopback": ("10.0.2.2", 8081),
}


@pytest.fixture
def settings(tmp_path, monkeypatch):
    image, own = vm.debian()
    interfaces = list(map(ipaddress.ip_interface, net.HOST_INTERFACES))
    monkeypatch.setattr(driver, "host_interfaces", lambda: interfaces)
    with net.surrounding() as host:
        program = tmp_path / vm.PROGRAM
        enter = f"nsenter --net=/proc/{host}/ns/net {shutil.which(vm.PROGRAM)}"
        program.write_text(f'#!/bin/sh\nexec {enter} "$@"\n')
        program.chmod(0o755)
        own = own.model_copy(
            update={"program": str(program), "netdev_options": ("ipv4=on,ipv6=on",)}
        )
        yield lambda **keys: AgentSettings(
            driver="qemu", labels=frozenset(), slots=1, image=image, own=own, **keys
        )


async def said(opened, words):
    async def on_console():
        return words in (console := await opened.log_tail("a")) and console

    return await until(on_console, timeout=TIMEOUT_S, interval=0.5)


@pytest.mark.timeout(2 * TIMEOUT_S)
@pytest.mark.parametrize(("firewall", "expected"), [("off", CLOSED | WANTED), ("on", WANTED)])
async def test_root_reaches_the_internet_and_what_is_named_and_nothing_else(
    settings, tmp_path, firewall, expected
):
    agent = settings(firewall=firewall, firewall_allow=("10.0.2.2:8081",))
    script = SET_UP + net.probe(CLOSED | WANTED, [net.INTERNET, net.INTERNET_V6])
    script += f"""echo probed
    while timeout 10 bash -c ': </dev/tcp/{net.INTERNET}/8080'; do sleep 1; done; echo cut off"""
    shape = Shape(agent.image, 1, 384, endpoints=(f"{net.PROXY}:8080",))
    async with driver.open_driver(agent, tmp_path / "state", Network()) as opened:
        try:
            await opened.create("a", shape, script)
            console = await said(opened, "probed")
            assert net.reached(console) == set(expected)
            assert "lease of 10.0.2.15 obtained" in console
            assert bool(opened.breach) is (firewall == "off")
            if firewall == "on":
                _filter_process(tmp_path).kill()
                await said(opened, "cut off")
        finally:
            await opened.destroy("a")
    assert not processes_in(tmp_path / "state")


def _filter_process(folder) -> psutil.Process:
    (found,) = (p for p in processes_in(folder) if p.cmdline()[2:3] == [packet_filter.__file__])
    return found
