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
