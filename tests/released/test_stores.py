"""The released stores open whole, through the Store port."""

import pytest

from tests.released import internals, recorded
from tests.support.aws.cloud import cloud


@pytest.fixture
async def table(tmp_path, dynamodb_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", dynamodb_url)
    async with cloud(tmp_path, dynamodb_url) as account:
        await recorded.restore_table(account.call)
        yield account


async def assert_whole(store, expected):
    await store.lease.take()
    assert await store.installation("another") == expected.pop("installation")
    facts = [fact for _, fact in await store.read_inbox(100)]
    assert recorded.losses(expected.pop("inbox"), internals.as_released(facts), "inbox") == []

    for name, records in expected.items():
        kind, released = internals.RECORD_TYPES[name], by_id(records)
        ended, _ = await store.history(kind, 100)
        listed = [*await store.live(kind), *ended]
        fetched = [await store.get(kind, key) for key in released]
        for found in (listed, fetched):
            assert recorded.losses(released, by_id(internals.as_released(found)), name) == []


def by_id(records):
    return {str(record["id"]): record for record in records if record}


async def test_sqlite_has_every_record_and_field(tmp_path):
    async with internals.open_sqlite(recorded.restore_sqlite(tmp_path / "state")) as store:
        await assert_whole(store, recorded.document("sqlite/expected.json"))


async def test_dynamodb_has_every_record_and_field(table):
    async with internals.open_dynamodb(table.table, lambda: recorded.WRITTEN_AT) as store:
        await assert_whole(store, recorded.document("dynamodb/expected.json"))


async def test_taking_the_lease_fences_out_a_released_replica(table):
    async with internals.open_dynamodb(table.table, lambda: recorded.WRITTEN_AT) as store:
        await store.lease.take()
        holder = (await table.item("meta", "lease"))["holder"]
        fences = [await table.item("meta", f"fence#{number}") for number in range(4)]
    assert [fence["holder"] for fence in fences] == [holder] * 4
