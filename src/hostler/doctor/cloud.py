"""AWS: the DynamoDB table, and each pool's launch template.

boto3 is an extra, and slow to import, so each check imports what it needs of `hostler.aws`.
"""

import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from hostler.core.checks import Check, Verdict, failure, ok, skipped, warning
from hostler.core.model.errors import Unavailable
from hostler.core.model.settings import Config
from hostler.providers.ec2.settings import Ec2Needs

if TYPE_CHECKING:
    from hostler.aws.calls import Aws, AwsError
    from hostler.providers.ec2.recipes import Recipe

_WOULD_SUCCEED = "DryRunOperation"


class Cloud:
    _aws: "Aws"

    def __init__(self, config: Config, stack: AsyncExitStack) -> None:
        self._config = config
        self._stack = stack
        self._table_exists = True
        self._recipes: dict[str, Recipe] = {}

    def checks(self) -> Iterator[Check]:
        yield (reached := Check("aws", "", _asking(self._reach)))
        yield Check("store", "", _asking(self._table), [reached])
        for pool in self._config.pools:
            if needs := pool.needs_of(Ec2Needs):
                look_up = _asking(partial(self._template, pool.name, needs))
                yield (found := Check("launch template", pool.name, look_up, [reached]))
                dry_run = _asking(partial(self._dry_run, pool.name))
                yield (tried := Check("dry run", pool.name, dry_run, [found]))
                if pool.keeps_standbys:
                    yield Check("standbys", pool.name, _asking(self._stop_and_start), [tried])

    async def _reach(self) -> Verdict:
        if not find_spec("boto3"):
            return failure("boto3 is missing. Install Hostler with its aws extra.")
        from hostler.aws.calls import AwsError, connect

        config = self._config
        self._aws = await self._stack.enter_async_context(connect(config.aws, config.network))
        try:
            await self._aws.dynamodb.call("describe_table", TableName=config.store.table)
        except AwsError as error:
            self._table_exists = error.code != "ResourceNotFoundException"
            # A denial is for a caller that AWS knows, and the store's check will explain it.
            if self._table_exists and error.code != "AccessDeniedException":
                raise error.verdict("Check the AWS credentials, and this host's clock.") from None
        return ok(f"It accepts the credentials, in {self._aws.region}.")

    async def _table(self) -> Verdict:
        from hostler.aws import table, table_setup
        from hostler.aws.items import Items

        name = self._config.store.table
        if not self._table_exists:
            return warning(
                f"There is no DynamoDB table {name} in {self._aws.region}. `hostler serve` will "
                "make it, if it may; else deploy the stack that `hostler aws template` prints."
            )
        await table_setup.ensure(self._aws, name)  # which only reads a table that exists
        for item in (await Items(self._aws, name).get([table.FORMAT_KEY])).values():
            table.check_format(name, item["value"]["S"])
        return ok(f"The DynamoDB table {name} can be used.")

    async def _template(self, pool: str, needs: Ec2Needs) -> Verdict:
        from hostler.providers.ec2.recipes import look_up
        from hostler.providers.ec2.user_data import UserData

        recipe = self._recipes[pool] = await look_up(self._aws, pool, needs)
        UserData(self._aws, self._config, os.environ).render(recipe.mailbox, "0" * 64)  # it fits
        return ok(f"{needs.launch_template} gives {recipe.common['ImageId']}, {recipe.platform}.")

    async def _dry_run(self, pool: str) -> Verdict:
        """One for each market, since they count against the rate limit of real launches."""
        from hostler.aws import tags
        from hostler.providers.ec2.launcher import tag_list
        from hostler.providers.ec2.setbacks import setback_of

        if not await self._heeds_dry_run():
            return skipped(f"{self._aws.ec2.url} ignores DryRun, so a trial would really launch.")
        recipe = self._recipes[pool]
        ours = {  # the coordinator's policy asks for these
            "Name": f"{self._config.name}-doctor",
            tags.INSTALLATION_TAG: f"{self._config.name}-doctor",
            tags.LAUNCH_TAG: "doctor",
            tags.POOL_TAG: pool,
            tags.MAILBOX_TAG: recipe.mailbox,
        }
        firsts = {choice.market: choice for choice in reversed(recipe.choices)}
        for _, choice in sorted(firsts.items()):
            tagged = [
                {"ResourceType": kind, "Tags": tag_list(theirs | ours)}
                for kind, theirs in recipe.tags(choice).items()
            ]
            request = recipe.parameters(choice) | {"TagSpecifications": tagged}
            error = await self._dry("run_instances", MinCount=1, MaxCount=1, **request)
            if error and error.code != _WOULD_SUCCEED:
                if error.passing or not (setback := setback_of(error)):
                    raise Unavailable(str(error))
                return failure(f"A launch would fail, as {setback.explain(choice, str(error))}.")
        return ok(f"EC2 would allow a launch: {', '.join(sorted(firsts))}.")

    async def _stop_and_start(self) -> Verdict:
        """The policy goes by an instance's tag, so only an instance that has it can tell."""
        from hostler.providers.ec2.instances import ALIVE, STOPPED, Instances
        from hostler.providers.ec2.switches import START, STOP

        if not await self._heeds_dry_run():
            return skipped(f"{self._aws.ec2.url} ignores DryRun, so a trial would really stop.")
        if not (
            found := await Instances(self._aws, f"{self._config.name}-*").ours(STOPPED + ALIVE)
        ):
            return skipped("There is no instance yet to ask about. Try again once there is one.")
        for operation in (STOP, START):
            error = await self._dry(operation.name, InstanceIds=[found[0].instance.id])
            if error and error.code not in (_WOULD_SUCCEED, "IncorrectInstanceState"):
                raise error.verdict(
                    f"Allow {operation.permission}: deploy what `hostler aws template` now prints."
                )
        return ok("EC2 would allow a stop and a start.")

    async def _heeds_dry_run(self) -> bool:
        """Some emulators ignore the flag, and would act. So a harmless call tries it first."""
        trial = await self._dry("describe_instances", MaxResults=5)
        if trial and trial.code != _WOULD_SUCCEED:
            raise trial.verdict("Allow ec2:DescribeInstances.")
        return trial is not None

    async def _dry(self, operation: str, **parameters: object) -> "AwsError | None":
        from hostler.aws.calls import AwsError

        try:
            await self._aws.ec2.call(operation, DryRun=True, **parameters)
        except AwsError as error:
            return error
        return None


def _asking(work: Callable[[], Awaitable[Verdict]]) -> Callable[[], Awaitable[Verdict]]:
    """`serve` just retries these errors, so they come with no mend."""

    async def ask() -> Verdict:
        try:
            return await work()
        except Unavailable as error:
            return failure(f"{error}. If this lasts, check `aws.region` and `network.proxy`.")

    return ask
