"""The operator: the file and its edits, and pauses."""

import asyncio
from collections import defaultdict

from msgspec.structs import replace

from hostler.core.model.errors import Unavailable
from hostler.core.model.machines import Launch
from hostler.core.model.pools import Price
from hostler.core.model.secret import Secret
from hostler.core.scheduler.limits import Pause
from hostler.providers.ec2.settings import Ec2Needs
from tests.fakes.world import config, pool

AMPLE_BUDGET = 1_000_000
EC2_MINIMUM_S = 60


class Operator:
    def __init__(self, simulation):
        self.pools = {each.name: each for each in _pools(simulation)}  # as first written
        self.edits = []  # Those in force. Each takes the pools by name, and changes that dict.
        self.paused = {}  # By pool, the launches that were saved before its pause was.
        self.turns = defaultdict(asyncio.Lock)  # By pool, so that no two pauses overlap.
        self._simulation = simulation
        first = config(*self.pools.values(), poll_s=simulation.random.choice([20, 60]))
        self.file = replace(first, github=replace(first.github, webhook_secret=Secret("unused")))

    def write(self):
        pools = dict(self.pools)
        for edit in self.edits:
            edit(pools)
        self.file = replace(self.file, pools=tuple(pools.values()))

    def reload(self):
        self.write()
        for replica in self._simulation.replicas:
            replica.reload()

    def close_pools(self):
        """Keep no fixed or warm machines, and no standbys."""

        def close(pools):
            none = {"min": 0, "warm": 0, "target_wait_s": None, "standby": 0}
            for name, each in pools.items():
                needs = {provider: v for provider, v in each.needs.items() if provider != "ec2"}
                pools[name] = replace(each, **none, needs=needs)

        self.edits.append(close)
        self.write()

    async def pause(self, name):
        await self._insist(lambda term: term.coordinator.control.pause(name))
        saved = self._simulation.disk.records
        self.paused[name] = {key for kind, key in saved if kind is Launch}

    async def resume(self, name):
        self.paused.pop(name, None)
        await self._insist(lambda term: term.coordinator.control.resume(name))

    async def watch(self):
        """Keep the charts open, so that they add up what they see as it happens."""
        while True:
            await self._insist(lambda term: term.charts.points(1))
            await asyncio.sleep(30)

    async def undo_restored_pauses(self):
        """A pause is a record, so an older store may have lost one, or brought one back."""
        self.paused.clear()
        records = self._simulation.disk.records.values()
        for name in [r.pool for r in records if isinstance(r, Pause) and r.ended_at is None]:
            async with self.turns[name]:
                await self.resume(name)

    def see(self, launch):
        if launch.pool in self.paused and launch.id not in self.paused[launch.pool]:
            self._simulation.bugs.append(f"paused pool launched: {launch.pool}, as {launch.id}")

    async def _insist(self, request):
        """Repeat a command until a leader has answered it."""
        while True:
            for replica in self._simulation.replicas:
                await self._simulation.after_outages()
                try:
                    return await replica.ask(request)
                except Unavailable:
                    await asyncio.sleep(1)


def _pools(simulation):
    random = simulation.random
    prices = (
        Price("agents", random.choice([0, 1.8])),
        Price("ec2", 3.6, minimum_s=EC2_MINIMUM_S),
    )

    def keys(scopes=("acme", "other/app")):
        return {
            "idle_timeout_s": random.choice([0, 10, 30]),
            "boot_timeout_s": 60,
            "job_timeout_s": random.choice([120] * 9 + [3000]),
            "rerun_interrupted": random.random() < 0.7,
            "max_age_s": random.choice([100, 3600, 3600]),
            "scopes": scopes,
            "prices": prices,
            "daily_budget": AMPLE_BUDGET,
        }

    def registration():
        return {"registration": random.choice(["jit", "jit", "token"])}

    def standbys():
        return {"ec2": Ec2Needs(launch_template="ci"), "standby": random.choice([0, 1, 3])}

    both, size = ("agents", "ec2"), random.randint(1, 2)
    yield pool(
        max=random.randint(5, 20),
        **random.choice([{"warm": 0}, {"warm": 1}, {"target_wait_s": 2}]),
        providers=random.choice([both, both, both[::-1]]),
        **standbys() | registration() | keys(),
    )
    yield pool("mac", ("mac",), min=size, max=size, **registration() | keys())
    yield pool(
        "reused",
        reuse=True,
        max=random.randint(3, 8),
        providers=random.choice([both, ("ec2",)]),
        claim_timeout_s=30,
        max_uses=random.choice([2, 100]),
        **standbys() | registration() | keys(),
    )
    if simulation.has("a scale set", 0.7):
        yield pool(
            "set",
            ("set",),
            scale_set=True,
            max=random.randint(2, 6),
            warm=random.choice([0, 0, 1]),
            providers=random.choice([both, ("ec2",)]),
            **keys(scopes=("acme",)),
        )
