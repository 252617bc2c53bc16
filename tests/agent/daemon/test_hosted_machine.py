import asyncio

import pytest

from hostler.agent.daemon.hosted_machine import LOOK_EVERY_S, HostedMachine
from hostler.agent.link.messages import Timeouts
from tests.support.virtual import clock, virtual_time


@virtual_time
async def test_a_guest_is_silent_only_for_as_long_as_its_agent_listened():
    dying = asyncio.create_task(HostedMachine("a", None, Timeouts(100, 100)).until_dead())
    await asyncio.sleep(35)
    asyncio.get_running_loop().skip(3600)
    back_at = clock()
    await dying
    assert clock() - back_at == pytest.approx(65, abs=LOOK_EVERY_S)


@pytest.mark.parametrize(("job_timeout_s", "expected_s"), [(5000, 5130), (1, 1000)])
@virtual_time
async def test_orders_can_lengthen_that_silence_and_never_shorten_it(job_timeout_s, expected_s):
    machine, began = HostedMachine("a", None, Timeouts(100, 1000)), clock()
    dying = asyncio.create_task(machine.until_dead())
    await asyncio.sleep(35)
    times = {"job_timeout_s": job_timeout_s, "boot_timeout_s": 1, "heartbeat_s": 1, "watchdog_s": 1}
    machine.note_orders({"wait_s": 10, "times": times})
    await dying
    assert clock() - began == pytest.approx(expected_s, abs=1)
