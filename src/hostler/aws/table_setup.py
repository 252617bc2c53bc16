"""Making sure that the table exists, and is ours."""

import asyncio

import structlog

from hostler.aws.calls import Aws, AwsError, Json
from hostler.aws.table import DEFINITION, EXPIRES_AT, TIME_TO_LIVE
from hostler.core.model.errors import Refused, Unavailable

log = structlog.get_logger()

ACTIVE_WITHIN_S = 120
_LOOK_EVERY_S = 1
_DEPLOY = "deploy the stack that `hostler aws template` prints"


async def ensure(aws: Aws, name: str, setting: str) -> None:
    """Return once the table can be used, making it if it is missing. `setting` names it."""
    found = await describe(aws, name)
    if found is None:
        await _create(aws, name, setting)
    table = found if found and _usable(found) else await _once_usable(aws, name)
    keys = ("KeySchema", "AttributeDefinitions")
    if any(part not in table[key] for key in keys for part in DEFINITION[key]):
        raise Refused(
            f"The DynamoDB table {name} is not Hostler's: its keys are not the strings pk and sk. "
            f"Set {setting} to another name."
        )
    # Turning expiry on in a table that somebody else made could delete their items.
    await _check_expiry(aws, name, turn_on=found is None)


async def describe(aws: Aws, name: str) -> Json | None:
    try:
        table: Json = (await aws.dynamodb.call("describe_table", TableName=name))["Table"]
    except AwsError as error:
        if error.code == "ResourceNotFoundException":
            return None
        raise error.verdict(
            f"Check the AWS credentials, and that they allow dynamodb:DescribeTable on {name}."
        ) from None
    return table


async def _create(aws: Aws, name: str, setting: str) -> None:
    try:
        await aws.dynamodb.call("create_table", TableName=name, **DEFINITION)
    except AwsError as error:
        if error.code != "ResourceInUseException":  # another process was quicker
            raise error.verdict(
                f"There is no DynamoDB table {name} in {aws.region}. Check {setting} and "
                f"aws.region, {_DEPLOY}, or allow dynamodb:CreateTable."
            ) from None
    else:
        log.info("made the table", table=name, region=aws.region)


def _usable(table: Json) -> bool:
    return table["TableStatus"] in ("ACTIVE", "UPDATING")


async def _once_usable(aws: Aws, name: str) -> Json:
    table = None
    for _ in range(ACTIVE_WITHIN_S // _LOOK_EVERY_S):
        # DescribeTable is eventually consistent, so a new table may be missing at first.
        table = await describe(aws, name)
        if table and _usable(table):
            return table
        await asyncio.sleep(_LOOK_EVERY_S)
    raise Unavailable(
        f"The DynamoDB table {name} is still {table['TableStatus'] if table else 'missing'} after "
        f"{ACTIVE_WITHIN_S} s. Start again once it is ACTIVE."
    )


async def _check_expiry(aws: Aws, name: str, *, turn_on: bool) -> None:
    """Without expiry everything works, but old items are never deleted. So this only warns."""
    try:
        if await _expires(aws, name):
            return
        why = "it is off"
        if turn_on:
            await aws.dynamodb.call(
                "update_time_to_live", TableName=name, TimeToLiveSpecification=TIME_TO_LIVE
            )
            return
    except AwsError as error:
        why = str(error)
        if "already enabled" in why:  # by a process that raced us to make the table
            return
    log.warning(
        "old history may never be deleted",
        table=name,
        why=why,
        mend=f"turn on the table's time to live, for the attribute {EXPIRES_AT}",
    )


async def _expires(aws: Aws, name: str) -> bool:
    reply = await aws.dynamodb.call("describe_time_to_live", TableName=name)
    setting = reply["TimeToLiveDescription"]
    is_on = setting["TimeToLiveStatus"] in ("ENABLED", "ENABLING")
    return is_on and setting["AttributeName"] == EXPIRES_AT
