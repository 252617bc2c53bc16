"""What every Lease must do."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from hostler.core.model.errors import LeaseLost
from hostler.core.model.jobs import Job
from tests.core.samples import job

JOB = replace(job(), version=1)


async def test_only_the_holder_has_its_lease_confirmed(connect):
    async with connect() as second:
        async with connect() as holder:
            with pytest.raises(LeaseLost):
                await holder.lease.confirm()
            await holder.lease.take()
            with pytest.raises(LeaseLost):
                await second.lease.take()
            with pytest.raises(LeaseLost):
                await second.lease.confirm()
            await holder.lease.confirm()
        await second.lease.take()
        await second.lease.confirm()


async def test_of_racing_takers_exactly_one_leads(connect):
    async with AsyncExitStack() as stack:
        rivals = [await stack.enter_async_context(connect()) for _ in range(6)]
        takes = (each.lease.take() for each in rivals)
        results = await asyncio.gather(*takes, return_exceptions=True)
    assert Counter(map(type, results)) == {type(None): 1, LeaseLost: 5}


async def test_a_release_hands_over_the_right_to_write_and_it_can_be_taken_back(connect):
    async with connect() as first, connect() as second:
        await first.lease.take()
        await first.lease.release()
        with pytest.raises(LeaseLost):
            await first.lease.confirm()
        await second.lease.take()
        with pytest.raises(LeaseLost):
            await first.put([JOB])
        assert await second.get(Job, JOB.key) is None
        await second.lease.release()
        await first.lease.take()
        await first.put([JOB])


async def test_only_the_holder_can_release(connect):
    async with connect() as holder, connect() as second:
        await holder.lease.take()
        await second.lease.release()
        with pytest.raises(LeaseLost):
            await second.lease.take()
        await holder.lease.take()
        await holder.put([JOB])


async def test_a_follower_has_the_address_of_whoever_else_holds_it(connect):
    async with connect() as first, connect() as second, connect() as follower:
        told = []
        follower.lease.follow(told.append)
        for leader, address in ((first, '{"url": "https://première:8443"}'), (second, "short")):
            leader.lease.advertise(lambda address=address: address)
            await leader.lease.take()
            with pytest.raises(LeaseLost):
                await follower.lease.take()
            assert told[-1] == address
            await leader.lease.release()
        follower.lease.advertise(lambda: "its own")
        await follower.lease.take()
        assert told[-1] == ""


async def test_it_is_contested_only_for_one_that_a_live_holder_refused(connect):
    async with connect() as holder, connect() as second:
        holders = asyncio.create_task(holder.lease.contested())
        seconds = asyncio.create_task(second.lease.contested())
        await holder.lease.take()
        await holder.put([JOB])
        assert not seconds.done()
        with pytest.raises(LeaseLost):
            await second.lease.take()
        await seconds
        assert holders.cancel()
