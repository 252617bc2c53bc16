"""RunInstances, within EC2's rate limits, and never twice for one launch."""

import asyncio
import math
import secrets
from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec import Struct

from hostler.aws import tags
from hostler.aws.calls import Aws, AwsError, Json
from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Instance, Launch, full_name
from hostler.core.model.pools import Pool
from hostler.core.ports import Capacity, Clock, Launched, Request
from hostler.net.rate_limit import TokenBucket
from hostler.providers.ec2 import instances as ec2
from hostler.providers.ec2.choices import MAX_BATCH, Choices
from hostler.providers.ec2.readiness import Readiness
from hostler.providers.ec2.recipes import Tags
from hostler.providers.ec2.setbacks import (
    NO_CAPACITY,
    NOT_IN_ZONE,
    THROTTLED,
    Choice,
    Setback,
    setback_of,
)
from hostler.providers.ec2.user_data import UserData

# EC2's default limits on RunInstances: a bucket's size, and what it gains each second.
CALLS = 5, 2
INSTANCES = 1000, 2
KEPT_FOR_BATCHES = 2  # calls that single launches leave, in case they are the start of a burst
KEPT_FROM_STANDBYS = 3  # calls that they leave for jobs
TRIAL_BATCH = 25  # until a choice has filled a launch: a refused one may use up INSTANCES too
PLENTY = 1_000_000  # EC2 tells how much room it has only by refusing

_MAX_TOKEN_CHARS = 64
_MAX_REASONS = 3
# The token has been used, but EC2 will not repeat its answer. By code: how many it says are gone.
_SPENT = {"IdempotentParameterMismatch": 0, "IdempotentInstanceTerminated": 1}


class _Intent(Struct, frozen=True, kw_only=True):
    """The request of a launch, as it is stored. A replay depends on no look-up and no pool."""

    choice: Choice
    parameters: Json
    tags: Tags
    mailbox: str
    bundle_sha256: str
    standby: bool = False
    prepared_by: str = ""  # any other launcher must assume that this one sent it


class Launcher:
    def __init__(
        self,
        aws: Aws,
        installation: str,
        pools: Mapping[str, Readiness],
        user_data: UserData,
        clock: Clock,
    ) -> None:
        self._aws = aws
        self._installation = installation
        self._pools = pools
        self._user_data = user_data
        self._clock = clock
        self._instances = ec2.Instances(aws, installation)
        self._choices = Choices(clock)
        self._call_tokens = TokenBucket(*CALLS, clock)
        self._instance_tokens = TokenBucket(*INSTANCES, clock)
        self._id = secrets.token_hex(8)
        # By unresolved launch that we have tried: when a try may last have got through, if any.
        self._sent: dict[str, float | None] = {}

    def capacity(self, pool: Pool) -> Capacity:
        ready = self._pools[pool.name]
        if ready.recipe is None:
            return Capacity(0, ready.obstacle)
        rests = []
        for choice in ready.recipe.choices:
            if not (rest := self._choices.resting(choice)):
                return Capacity(PLENTY)
            rests.append(rest)
        reasons = list(dict.fromkeys(rest.why for rest in reversed(rests)))  # the last resort first
        return Capacity(0, "; and ".join(reasons[:_MAX_REASONS]), until=min(r.until for r in rests))

    def prepare(
        self, pool: Pool, count: int, unresolved: Collection[Launch], *, standby: bool
    ) -> Sequence[Request]:
        ready = self._pools[pool.name]
        if not (recipe := ready.recipe):
            return []
        # A spot instance cannot be stopped.
        choices = [each for each in recipe.choices if not (standby and each.market == "spot")]
        if not (equals := self._choices.best(choices)):
            return []
        calls, instances = self._affordable(unresolved)
        if standby:
            calls -= KEPT_FROM_STANDBYS
        batch = MAX_BATCH if all(map(self._choices.proven, equals)) else TRIAL_BATCH
        count = min(count, instances, calls * batch)
        if count <= 0:
            return []
        singly = pool.registration == "jit" and not standby and count <= calls - KEPT_FOR_BATCHES
        spread = min(len(equals), count, calls)
        parts = count if singly else max(spread, math.ceil(count / batch))
        requests = []
        for part in range(parts):
            choice = self._choices.next_of(equals)
            intent = _Intent(
                choice=choice,
                parameters=recipe.parameters(choice),
                tags=recipe.tags(choice),
                mailbox=recipe.mailbox,
                bundle_sha256=ready.bundle_sha256,
                standby=standby,
                prepared_by=self._id,
            )
            size = min(len(range(part, count, parts)), self._choices.batch_limit(choice))
            # A refusal would waste the registration that first orders hold.
            platform = recipe.platform if singly and not self._choices.doubtful(choice) else ""
            requests.append(Request(size, msgspec.to_builtins(intent), platform))
        return requests

    def _affordable(self, unresolved: Collection[Launch]) -> tuple[int, int]:
        """The calls and instances that are left, once launches that wait to go have had theirs."""
        self._sent = {each.id: self._sent[each.id] for each in unresolved if each.id in self._sent}
        calls = self._call_tokens.level() - (len(unresolved) - len(self._sent))
        instances = self._instance_tokens.level() - sum(each.count for each in unresolved)
        return math.floor(calls), math.floor(instances)

    async def launch(self, launch: Launch) -> Launched:
        intent = msgspec.convert(launch.request, _Intent)
        earlier = self._sent.get(
            launch.id, None if intent.prepared_by == self._id else self._clock()
        )
        wait_s = self._call_tokens.spend(1)
        self._sent[launch.id] = self._clock() + wait_s
        await asyncio.sleep(wait_s)
        try:
            reply = await self._aws.ec2.call("run_instances", **self._parameters(launch, intent))
        except AwsError as error:
            if (setback := setback_of(error)) is None:
                raise Unavailable(str(error)) from None
            return await self._refused(launch, intent.choice, error, setback, earlier)
        except Refused as error:  # before anything was sent
            self._sent[launch.id] = earlier
            if earlier is not None and (made := await self._look_for(launch, error, earlier)):
                return _left(launch, made, error)
            raise
        ids = sorted(each["InstanceId"] for each in reply["Instances"])
        self._instance_tokens.spend(len(ids))
        made = tuple(Instance(each, launch.id, self._aws.region, intent.mailbox) for each in ids)
        why = self._choices.gave(intent.choice, len(made), launch.count)
        return Launched(made, why, try_again=bool(why))

    def _parameters(self, launch: Launch, intent: _Intent) -> Json:
        name = full_name(self._installation, launch.id)
        ours = {
            tags.INSTALLATION_TAG: self._installation,
            tags.LAUNCH_TAG: launch.id,
            tags.POOL_TAG: launch.pool,
            tags.MAILBOX_TAG: intent.mailbox,
        }
        if intent.standby:
            ours[tags.STANDBY_TAG] = "true"
        if launch.run_id:
            ours["InitialRunId"] = str(launch.run_id)
        return intent.parameters | {
            "ClientToken": name[-_MAX_TOKEN_CHARS:],
            "MinCount": 1,
            "MaxCount": launch.count,
            "UserData": self._user_data.render(
                intent.mailbox, intent.bundle_sha256, launch.orders, launch.created_at
            ),
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tag_list({"Name": name} | theirs | ours)}
                for kind, theirs in sorted(intent.tags.items())
            ],
        }

    async def _refused(
        self,
        launch: Launch,
        choice: Choice,
        error: AwsError,
        setback: Setback,
        earlier: float | None,
    ) -> Launched:
        """Raises `Unavailable` where the same token must be tried again."""
        if spent := error.code in _SPENT:
            earlier = earlier or self._clock()
        self._sent[launch.id] = earlier
        if earlier is not None and setback is not THROTTLED:
            # EC2 looks for a place only for a token that has none, so that is worth no wait.
            placeless = setback in (NO_CAPACITY, NOT_IN_ZONE)
            gone = launch.count if placeless else _SPENT.get(error.code, 0)
            if (made := await self._look_for(launch, error, earlier, gone)) or spent:
                return _left(launch, made, error)
        ready = self._pools.get(choice.pool)
        fallback = bool(ready and ready.recipe and ready.recipe.choices[-1].market != choice.market)
        why = self._choices.refused(
            choice, setback, str(error), asked=launch.count, fallback=fallback
        )
        if setback is THROTTLED:
            self._call_tokens.empty()
            raise Unavailable(why)
        if ready and setback.kind == "set-up":
            ready.doubt()
        return Launched((), why, try_again=True)

    async def _look_for(
        self, launch: Launch, refusal: Exception, sent_at: float, gone: int = 0
    ) -> tuple[Instance, ...]:
        """Find by their tags the instances of a try whose answer was lost.

        That its replay was refused proves nothing. The credentials may have lapsed since, and the
        user data is not stored, so a new version or proxy makes a replay differ.
        """
        unsure = f"An earlier try may have launched, and its replay was refused: {refusal}"
        try:
            sightings = await self._instances.of_launch(launch.id)
        except Refused as error:
            raise Unavailable(f"{unsure}. Nor can it be looked for: {error}") from None
        if len(sightings) + gone < launch.count and self._clock() < sent_at + ec2.LAG_S:
            raise Unavailable(f"{unsure}. EC2 lists only {len(sightings)} of it so far.")
        return tuple(sorted((each.instance for each in sightings), key=lambda each: each.id))


def _left(launch: Launch, made: tuple[Instance, ...], refusal: Exception) -> Launched:
    if len(made) >= launch.count:
        return Launched(made)
    return Launched(made, f"an earlier try left only {len(made)}: {refusal}", try_again=True)


def tag_list(named: dict[str, str]) -> list[Json]:
    return [{"Key": key, "Value": value} for key, value in sorted(named.items())]
