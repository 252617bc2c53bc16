"""The checks that EC2 and DynamoDB share: the credentials, and a table.

boto3 is an extra, and slow to import, so each check imports the modules that need it.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from hostler.aws.connection import connect
from hostler.aws.settings import mailbox_table
from hostler.core.checks import Check, Examination, Verdict, failure, ok, warning
from hostler.core.model.errors import Unavailable

if TYPE_CHECKING:
    from hostler.aws.calls import Aws


class Account:
    aws: "Aws"  # for the checks that need `reached`

    def __init__(self, examination: Examination) -> None:
        self.reached = Check("aws", "", with_mend(self._reach))
        self._examination = examination
        self._tables: dict[str, Check] = {}

    def table_check(
        self, name: str, table: str, setting: str, also: Callable[[], Awaitable[None]] | None = None
    ) -> Check:
        """A table with two uses has only the first one's check. `also` runs if the table exists."""

        async def work() -> Verdict:
            from hostler.aws import table_setup

            if not await table_setup.describe(self.aws, table):
                return warning(
                    f"There is no DynamoDB table {table} in {self.aws.region}. `hostler serve` "
                    "will make it, if it may; else deploy the stack that `hostler aws template` "
                    "prints."
                )
            await table_setup.ensure(self.aws, table, setting)  # this only reads one that exists
            if also:
                await also()
            return ok(f"The DynamoDB table {table} can be used.")

        return self._tables.setdefault(table, Check(name, "", with_mend(work), [self.reached]))

    async def _reach(self) -> Verdict:
        config = self._examination.config
        self.aws = await self._examination.stack.enter_async_context(connect(config))
        from hostler.aws.calls import AwsError

        try:
            await self.aws.dynamodb.call("describe_table", TableName=mailbox_table(config))
        except AwsError as error:
            # AWS gives these answers to a caller that it knows, and a table's check explains them.
            if error.code not in ("ResourceNotFoundException", "AccessDeniedException"):
                raise error.verdict("Check the AWS credentials, and this host's clock.") from None
        return ok(f"It accepts the credentials, in {self.aws.region}.")


def with_mend(work: Callable[[], Awaitable[Verdict]]) -> Callable[[], Awaitable[Verdict]]:
    """`serve` just retries these errors, so they come with no mend."""

    async def ask() -> Verdict:
        try:
            return await work()
        except Unavailable as error:
            return failure(f"{error}. If this lasts, check `aws.region` and `network.proxy`.")

    return ask
