"""A driver that finds, by a failed create, that it cannot confine machines."""

import asyncio

from hostler.core.model.errors import Refused
from tests.agent.rig import id_of, launch, pool, start
from tests.support.virtual import virtual_time


@virtual_time
async def test_the_coordinator_hears_and_nothing_ordered_before_runs_unconfined(provider, host):
    create, capacity = host.driver.create, host.driver.capacity
    delays = iter([1, 2])

    async def slow_capacity():
        await asyncio.sleep(next(delays, 0))
        return await capacity()

    async def fail_once(*_):
        host.driver.create, host.driver.breach = create, "its kernel has no firewall"
        raise Refused("it got no firewall")

    async with host.agent(provider):
        assert provider.capacity(pool(allow_public=True), []).count == 4
        host.driver.create, host.driver.capacity = fail_once, slow_capacity
        launches = (provider.launch(launch(name)) for name in "ab")
        await asyncio.gather(*launches, return_exceptions=True)
        await asyncio.sleep(600)
        public = provider.capacity(pool(allow_public=True), [])
        assert (public.count, "its kernel has no firewall" in public.limit) == (0, True)
        await start(provider, "c")
    assert host.driver.starts == {id_of("c"): 1}
