import asyncio

import pytest
from structlog.testing import capture_logs

from hostler.core.model.errors import Refused, Unavailable
from tests.core.samples import fact


async def ids_in(store):
    return sorted(each.id for _, each in await store.read_inbox(1000))


async def test_500_facts_at_once_share_calls_and_cost_a_unit_each(connect, dynamodb):
    async with connect() as store:
        dynamodb.calls.clear()
        await asyncio.gather(*(store.append(fact(id=number)) for number in range(500)))
        assert (len(dynamodb.calls), dynamodb.write_units) == (20, 500)
        assert await ids_in(store) == list(range(500))


async def test_partial_batches_and_short_pages_lose_no_fact(connect, dynamodb):
    dynamodb.batch_limit = dynamodb.page_limit = 4
    async with connect() as store:
        await asyncio.gather(*(store.append(fact(id=number)) for number in range(10)))
        assert await ids_in(store) == list(range(10))
        await store.acknowledge([receipt for receipt, _ in await store.read_inbox(10)])
        assert await ids_in(store) == []


async def test_no_fact_is_missed_whatever_the_clocks_say(connect):
    async with connect() as leader, connect(lambda: 5) as slow, connect(lambda: 5) as also_slow:
        await leader.append(fact(id=1))
        await leader.acknowledge([receipt for receipt, _ in await leader.read_inbox(9)])
        for number, replica in enumerate([slow, slow, also_slow], 2):
            await replica.append(fact(id=number))
        assert await ids_in(leader) == [2, 3, 4]


@pytest.mark.parametrize(("how", "within_s"), [(True, 8), ("reset", 8), ("hang", 0.1)])
async def test_appending_is_unavailable_in_an_outage(connect, dynamodb, how, within_s):
    async with connect(append_within_s=within_s) as store:
        dynamodb.down = how
        appends = (store.append(fact(id=number)) for number in range(30))
        results = await asyncio.gather(*appends, return_exceptions=True)
        assert {type(result) for result in results} == {Unavailable}
        if how != "hang":
            dynamodb.down = False
            await store.append(fact(id=99))
            assert await ids_in(store) == [99]


async def test_a_caller_that_gives_up_does_not_harm_its_batch(connect):
    async with connect() as store:
        appends = [asyncio.create_task(store.append(fact(id=number))) for number in range(3)]
        for _ in range(2):
            await asyncio.sleep(0)
        appends[0].cancel()
        await asyncio.gather(*appends[1:])
        assert {1, 2} <= set(await ids_in(store))


async def test_a_fact_too_large_for_an_item_fails_alone(connect):
    async with connect() as store:
        appends = store.append(fact(id=1, name="x" * 500_000)), store.append(fact(id=2))
        large, _ = await asyncio.gather(*appends, return_exceptions=True)
        assert isinstance(large, Refused)
        assert await ids_in(store) == [2]


async def test_unreadable_rows_are_logged_and_dropped(connect, aws, table_name):
    async with connect() as store:
        for number, rest in enumerate([{"body": {"S": "{"}}, {"body": {"N": "1"}}, {}]):
            row = {"pk": {"S": "inbox"}, "sk": {"S": f"0{number}"}, **rest}
            await aws.dynamodb.call("put_item", TableName=table_name, Item=row)
        await store.append(fact())
        with capture_logs() as logs:
            for _ in range(2):
                assert [each for _, each in await store.read_inbox(2)] == [fact()]
        assert [line["event"] for line in logs] == ["dropped an unreadable fact"] * 3
