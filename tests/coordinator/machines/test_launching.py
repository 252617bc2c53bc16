"""What a cloud adds to a launch: first orders, a lack of capacity, and a rate limit."""

import asyncio

from hostler.core.model.errors import Unavailable
from hostler.core.model.machines import Launch, Status
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


def carrying_first_orders(*pools, **options):
    world = World(*pools, **options)
    world.provider.first_orders = True
    return world


@virtual_time
async def test_with_first_orders_a_job_runs_though_the_coordinator_dies_after_the_launch():
    async with carrying_first_orders() as world:
        job = world.queue()
        await asyncio.sleep(2)
        assert [r.orders for r in world.disk.records.values() if isinstance(r, Launch)] == [None]
        await world.crash()
        await world.finish(job)
        await world.start()
        await world.all_gone()
        assert (world.wire.calls["register"], len(world.provider.made)) == (1, 1)


@virtual_time
async def test_first_orders_that_a_slow_boot_outlived_are_replaced_by_mailbox():
    async with carrying_first_orders(boot_s=400) as world:
        await world.finish(world.queue())
        await world.all_gone()
        assert (world.wire.calls["register"], len(world.provider.made)) == (2, 1)


@virtual_time
async def test_a_launch_does_not_wait_for_a_github_that_is_down():
    async with carrying_first_orders() as world:
        world.wire.outage = Unavailable("502")
        job = world.queue()
        await world.until(lambda: world.provider.made, within=2)
        world.wire.outage = None
        await world.finish(job, within=120)


@virtual_time
async def test_a_registration_token_never_goes_in_first_orders():
    async with carrying_first_orders(pool(registration="token")) as world:
        job = world.queue()
        await asyncio.sleep(10)
        assert (len(world.provider.made), world.wire.calls["register"]) == (1, 0)
        await world.finish(job)


@virtual_time
async def test_a_lack_of_capacity_is_tried_again_at_once_and_leaves_no_registration():
    async with carrying_first_orders() as world:
        world.provider.shortage = "no spot capacity"
        job = world.queue()
        await world.until(lambda: world.provider.made, within=1.5)
        assert not world.views.pools()[0].backing_off
        await world.finish(job)
        await world.all_gone(within=10)
        assert [machine.status for machine in world.ended] == [Status.RETIRED, Status.COMPLETED]


@virtual_time
async def test_a_launch_that_was_put_off_is_asked_for_again_shortly():
    async with World(reconcile_s=3600) as world:
        world.provider.put_off_until = clock() + 3
        world.queue()
        await world.until(lambda: world.provider.made, within=3.6)
