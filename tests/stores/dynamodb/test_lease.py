"""A holder that renews every ten minutes stands in for one that was killed or is frozen."""

import asyncio
import os

import pytest
from msgspec.structs import replace

from hostler.core.model.errors import LeaseLost, Unavailable
from hostler.core.model.jobs import Job
from tests.core.samples import fact, job
from tests.fakes.dynamodb_proxy import error
from tests.support.waiting import until

JOB = replace(job(), version=1)
HASTY = {"renew_s": 0.02, "expiry_s": 0.1}


async def test_a_second_coordinator_is_told_who_holds_the_table(connect, table_name):
    async with connect(renew_s=0.02) as holder, connect(renew_s=0.02) as second:
        await holder.lease.take()
        with pytest.raises(LeaseLost, match=f"{table_name}: process {os.getpid()} on "):
            await second.lease.take()
        await holder.put([JOB])


async def test_after_a_clean_exit_the_next_start_does_not_wait(connect, dynamodb):
    for _ in range(2):
        async with connect() as store:
            await store.lease.take()
    assert len(dynamodb.calls_of("BatchGetItem")) == 2


async def test_a_frozen_holder_is_replaced_whatever_the_clocks_say_and_fenced_out(connect):
    async with connect(clock=lambda: 4e9) as frozen, connect(lambda: 0, **HASTY) as taker:
        await frozen.lease.take()
        await taker.lease.take()
        # Enough at once to try every fence.
        puts = (frozen.put([replace(JOB, id=number)]) for number in range(8))
        results = await asyncio.gather(*puts, return_exceptions=True)
        assert {type(result) for result in results} == {LeaseLost}
        assert "has taken over" in str(results[0])
        assert await taker.live(Job) == []
        await taker.put([JOB])


async def test_a_former_holder_does_not_release_the_new_ones_lease(connect):
    async with connect(**HASTY) as taker, connect(renew_s=0.02) as third:
        async with connect() as frozen:
            await frozen.lease.take()
            await taker.lease.take()
        with pytest.raises(LeaseLost):
            await third.lease.take()


async def test_a_holder_that_was_cut_off_learns_of_its_loss_and_can_lead_again(connect, dynamodb):
    async with connect(renew_s=0.02) as first:
        async with connect(renew_s=0.02, expiry_s=0.2) as second:
            dynamodb.intercept = lambda call: call.operation == "UpdateItem" and error("Denied")
            await first.lease.take()
            await second.lease.take()
            dynamodb.intercept = lambda call: None
            await until(first.lease.lost.is_set)
            with pytest.raises(LeaseLost):
                await first.read_inbox(1)
            await first.append(fact())
        await first.lease.take()
        await first.put([JOB])
        assert len(await first.read_inbox(1)) == 1


async def test_an_outage_does_not_cost_a_lone_coordinator_its_lease(connect, dynamodb):
    async with connect(renew_s=0.01, expiry_s=0.02) as store:
        await store.lease.take()
        dynamodb.down = True
        await until(lambda: sum(call.status == 503 for call in dynamodb.calls) >= 3)
        dynamodb.down = False
        dynamodb.calls.clear()
        await store.put([JOB])
        await until(lambda: any(call.status == 200 for call in dynamodb.calls_of("UpdateItem")))


@pytest.mark.parametrize("taken", [False, True])
async def test_a_holder_that_cannot_renew_is_not_confirmed_until_it_knows(connect, dynamodb, taken):
    async with connect(**HASTY) as holder, connect(**HASTY) as taker:
        dynamodb.intercept = lambda call: call.operation == "UpdateItem" and error("Denied")
        dynamodb.calls.clear()
        await holder.lease.take()
        await until(lambda: len(dynamodb.calls_of("UpdateItem")) > 5)
        confirming = asyncio.create_task(holder.lease.confirm())
        await (taker.lease.take() if taken else taker.read_inbox(1))
        assert not confirming.done()
        dynamodb.intercept = lambda call: None
        await asyncio.wait([confirming])
        assert isinstance(confirming.exception(), LeaseLost if taken else type(None))


async def test_time_in_an_outage_does_not_count_against_the_holder(connect, dynamodb):
    loop = asyncio.get_running_loop()
    async with connect() as holder, connect(renew_s=0.02, expiry_s=0.5) as standby:
        await holder.lease.take()
        dynamodb.calls.clear()
        dynamodb.intercept = lambda call: len(dynamodb.calls) > 1 and error("Unavailable", 503)
        with pytest.raises(Unavailable):
            await standby.lease.take()
        dynamodb.intercept = lambda call: None
        back_at = loop.time()
        await standby.lease.take()
        assert loop.time() - back_at >= 0.5


async def test_a_claim_whose_replies_were_lost_is_recognised(connect, dynamodb):
    def lose_the_claim(call):
        dynamodb.lose_replies = int(call.operation == "TransactWriteItems")

    async with connect() as store:
        dynamodb.intercept = lose_the_claim
        with pytest.raises(Unavailable):
            await store.lease.take()
        dynamodb.intercept = lambda call: None
        await store.lease.take()
        await store.put([JOB])


async def test_renewals_do_not_conflict_with_writes(connect, dynamodb):
    async with connect(renew_s=0.001) as store:
        await store.lease.take()
        await asyncio.gather(*(store.put([replace(JOB, id=number)]) for number in range(40)))
        assert len(dynamodb.calls_of("UpdateItem")) > 2
        assert dynamodb.conflicts == 0
