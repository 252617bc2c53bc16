"""What an agent does about machines that its driver cannot destroy, or cannot see."""

import asyncio

import pytest

from hostler.agent.daemon.ledger import Ledger, Maker
from hostler.agent.link.messages import CreateRunner, Shape
from hostler.core.model.errors import Refused
from hostler.core.ports import Heard
from hostler.guest.protocol import Report
from tests.agent.rig import TIMEOUTS, Host, events_so_far, id_of, launch, start
from tests.support.virtual import virtual_time
from tests.support.waiting import until

A, B = id_of("a"), id_of("b")


@virtual_time
async def test_a_refusal_does_not_wait_for_remains_that_hold_the_slot(provider, tmp_path):
    host = Host(tmp_path, slots=1)
    host.driver.create_error = host.driver.destroy_error = "the engine is down"
    async with host.agent(provider):
        refusal = await asyncio.wait_for(provider.launch(launch("a")), 1)
        assert (refusal.shortfall, refusal.try_again) == ("agent local: “the engine is down”", True)
        assert "the engine is down" in provider.agents()[0].resting[0]
        assert "1 by failed machines" in (await provider.launch(launch("b"))).shortfall
        host.driver.create_error = host.driver.destroy_error = ""
        await asyncio.sleep(2)
        await start(provider, "c")
    assert host.driver.machines.keys() == {id_of("c")}


@virtual_time
async def test_a_locked_leftover_keeps_no_agent_from_its_running_guests(provider, host):
    async with host.agent(provider):
        await start(provider, "a")
        host.driver.create_s = 10
        starting = asyncio.create_task(start(provider, "b"))
        await asyncio.sleep(1)
    await asyncio.gather(starting, return_exceptions=True)
    host.driver.destroy_error = "VM is locked (backup)"
    async with host.agent(provider):
        host.report(A, Report(1))
        assert Heard(A, Report(1)) in await events_so_far(provider)
        assert "restarted while making" in (await provider.launch(launch("b"))).shortfall
    host.driver.destroy_error = ""
    async with host.agent(provider):
        await until(lambda: B not in host.driver.machines)
    assert host.driver.starts == {A: 1}


@pytest.mark.parametrize("other", [Maker("qemu", ""), Maker("container", "/run/podman.sock")])
async def test_a_driver_or_engine_is_changed_only_once_its_machines_have_gone(tmp_path, other):
    ledger, first = Ledger(tmp_path), Maker("container", "/run/docker.sock")
    await ledger.claim(first)
    await ledger.keep(CreateRunner(A, Shape(), b"", TIMEOUTS))
    with pytest.raises(Refused, match=f"{A}. made by the container driver on /run/docker.sock"):
        await ledger.claim(other)
    await ledger.claim(first)
    await ledger.drop(A)
    await ledger.claim(other)
