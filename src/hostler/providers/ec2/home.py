"""Refusing another account or region while instances are recorded in the last one.

There they would all seem to have vanished: their jobs would be taken for lost, and nothing would
end them.
"""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from hostler.aws import table_setup
from hostler.aws.calls import Aws
from hostler.core.model.errors import HostlerError, Refused
from hostler.core.model.machines import Launch, Machine
from hostler.core.model.names import Home
from hostler.core.ports import Store

PROVIDER = "ec2"
ASK_WITHIN_S = 5


async def settle(aws: Aws, table: str, store: Store) -> None:
    """Record where instances are made. An account that AWS does not name in time is not checked."""
    known = await store.get(Home, PROVIDER) or Home(name=PROVIDER)
    was_region, _, was_account = known.place.partition(" ")
    # A shared store is a table, so it is in the account itself.
    account = "" if store.shared else await _account(aws, table)
    now = f"{aws.region} {account or was_account}"
    if now == known.place:
        return
    machines = [each for each in await store.live(Machine) if each.provider == PROVIDER]
    launches = [each for each in await store.live(Launch) if each.provider == PROVIDER]
    regions = {was_region, *(each.instance.place for each in machines if each.instance)}
    left = [f"region {each}" for each in sorted(regions - {"", aws.region})]
    if was_account and account and account != was_account:
        left.append(f"account {was_account}")
    if left and (machines or launches):
        raise Refused(
            f"The store has EC2 machines in {' and '.join(left)}, which these AWS settings do not "
            "reach. Put aws.region and the credentials back, pause the pools until `hostler "
            "machines` lists none on EC2, and then change them."
        )
    await store.put([replace(known, place=now, version=known.version + 1)])


async def _account(aws: Aws, table: str) -> str:
    """The mailbox table's ARN names the account, and reading that needs no further permission."""
    with suppress(HostlerError, TimeoutError):
        async with asyncio.timeout(ASK_WITHIN_S):
            await table_setup.ensure(aws, table, "aws.table")
            arn = str((await table_setup.describe(aws, table) or {}).get("TableArn", ""))
            return "".join(arn.split(":")[4:5])
    return ""
