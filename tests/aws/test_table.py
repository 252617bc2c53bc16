import asyncio

import pytest
from structlog.testing import capture_logs

from hostler.aws.table import DEFINITION
from hostler.aws.table_setup import ensure
from hostler.core.model.errors import Refused
from tests.fakes.dynamodb_proxy import error


async def expiry_of(aws, name):
    reply = await aws.dynamodb.call("describe_time_to_live", TableName=name)
    return reply["TimeToLiveDescription"]


async def test_a_missing_table_is_made_with_expiry_even_by_several_at_once(aws, table_name):
    await asyncio.gather(*(ensure(aws, table_name, "store.table") for _ in range(3)))
    expiry = await expiry_of(aws, table_name)
    assert expiry == {"TimeToLiveStatus": "ENABLED", "AttributeName": "expires_at"}


async def test_expiry_is_not_turned_on_in_a_table_that_another_made(aws, table_name):
    await aws.dynamodb.call("create_table", TableName=table_name, **DEFINITION)
    with capture_logs() as logs:
        await ensure(aws, table_name, "store.table")
    assert [line["event"] for line in logs] == ["old history may never be deleted"]
    assert (await expiry_of(aws, table_name))["TimeToLiveStatus"] == "DISABLED"


async def test_a_table_with_other_keys_is_refused(aws, table_name):
    only_pk = {key: DEFINITION[key][:1] for key in ("KeySchema", "AttributeDefinitions")}
    await aws.dynamodb.call("create_table", TableName=table_name, **DEFINITION | only_pk)
    with pytest.raises(Refused, match="is not Hostler's"):
        await ensure(aws, table_name, "store.table")


@pytest.mark.parametrize("denied", ["DescribeTable", "CreateTable"])
async def test_a_missing_permission_is_named(aws, dynamodb, table_name, denied):
    dynamodb.intercept = lambda call: call.operation == denied and error("AccessDeniedException")
    with pytest.raises(Refused, match=f"dynamodb:{denied}"):
        await ensure(aws, table_name, "store.table")


async def test_a_newer_format_is_refused(aws, connect, table_name):
    await ensure(aws, table_name, "store.table")
    newer = {"pk": {"S": "meta"}, "sk": {"S": "format"}, "value": {"S": "2"}}
    await aws.dynamodb.call("put_item", TableName=table_name, Item=newer)
    with pytest.raises(Refused, match=r"format 2, from a newer Hostler.*Upgrade"):
        async with connect():
            pass
