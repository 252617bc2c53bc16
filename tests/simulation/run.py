"""One seed: two replicas, two providers, a day's mix of jobs, and a storm of faults.

Everything is drawn from the seed and runs on virtual time, so a seed replays exactly.
"""

import asyncio
from dataclasses import dataclass
from random import Random
from unittest import mock

import structlog
from msgspec.structs import replace

from hostler.coordinator import loop
from hostler.demo.github import Actions
from hostler.providers.ec2.settings import Ec2Needs
from tests.fakes.github import Wire, fact_of
from tests.fakes.store import Disk
from tests.fakes.world import INSTALLATION, config, pool
from tests.simulation import checks
from tests.simulation.faults import FAULTS
from tests.simulation.ports import Cloud, UnreliableRunners
from tests.simulation.processes import FreezingLoop, outside
from tests.simulation.replica import Replica
from tests.support.virtual import EPOCH, clock

JOBS = 50
FAULT_COUNTS = 10, 16
STORM_S = 90  # jobs and faults begin within this time
# Once faults stop. A job must not be rescued by a machine's last deadline; a leftover may be.
RUN_WITHIN_S = 1500
GO_WITHIN_S = 10_000
CHECK_EVERY_S = 5


class Broken(Exception):
    """A promise was not kept."""


@dataclass
class Outcome:
    seed: int
    broken: str  # "" if every check held
    jobs: int
    faults: list[str]
    machines: int
    trace: list[str]


def simulate(seed, *, traced=False):
    simulation, before = Simulation(seed), structlog.get_config()
    structlog.configure(processors=[simulation.log], cache_logger_on_first_use=False)
    try:
        # Virtual time stands still during a pass. A long pause stands for a large installation.
        pause_s = simulation.random.choice([0.01, 0.3, *[1] * 18])
        with (
            mock.patch.object(loop, "_PAUSE_S", (pause_s, 1)),
            asyncio.Runner(loop_factory=FreezingLoop) as runner,
        ):
            broken = runner.run(simulation.run())
    finally:
        structlog.configure(**before)
    machines = sum(len(cloud.made) for cloud in simulation.clouds.values())
    trace = [f"{at:9.3f} {text} {fields or ''}" for at, text, fields in simulation.trace * traced]
    return Outcome(seed, broken, len(simulation.jobs), simulation.faults, machines, trace)


class Simulation:
    def __init__(self, seed):
        self.random = Random(seed)
        self.trace, self.faults, self.jobs = [], [], []
        self.doomed, self.cancelled = [], []  # jobs that were not meant to succeed
        self.unheard = set()  # instances that a leader may have had reason to give up on
        self.webhook_faults = []
        self.bugs = []

    async def run(self):
        self._set_up()
        try:
            storm = [*map(outside, self._workload()), *map(outside, self._storm())]
            await self._until(lambda: all(task.done() for task in storm[self._runs :]))
            self.note("the faults have stopped")
            await self._until_none(lambda: self._unfinished(storm), RUN_WITHIN_S)
            await self._until_none(lambda: checks.unstocked(self), RUN_WITHIN_S)
            await self._close_pools()
            await self._until_none(lambda: checks.leftovers(self), GO_WITHIN_S)
        except Broken as broken:
            return str(broken)
        finally:
            for replica in self.replicas:
                replica.crash()
        return ""

    def note(self, text, fields=None):
        self.trace.append((clock() - EPOCH, text, fields))

    def log(self, _, level, fields):
        if fields.pop("exc_info", None):
            self.bugs.append(f"bug: {fields}")
        self.note(fields.pop("event"), fields)
        raise structlog.DropEvent

    def note_failure(self, task):
        if not task.cancelled() and task.exception():
            self.bugs.append(f"bug: {task.exception()!r}")

    def lose_sight(self):
        for cloud in self.clouds.values():
            self.unheard.update(cloud.instances)

    def _set_up(self):
        random = self.random
        self.config = config(*self._pools(), poll_s=random.choice([20, 60]))
        self.github = github = Actions(clock=clock, rng=Random(random.random()))
        for name in ("acme/api", "acme/site", "other/app"):
            github.add_repository(name)
        github.lost_timeout_s = random.choice([20, 60])
        github.on_job.append(self._announce)
        names = "laptop", "hostler-other1-abcdefghij-1", f"{INSTALLATION}x-abcdefghij-1"
        self.foreign = [github.register("acme", name, ["linux"], ephemeral=False) for name in names]
        self.wire, self.disk = Wire(github), Disk()
        self.runners = UnreliableRunners(self.wire)
        self.clouds = {
            "agents": Cloud("agents", github, slots=random.randint(6, 12), boot_s=3),
            "ec2": Cloud("ec2", github, boot_s=random.uniform(5, 25)),
        }
        self.clouds["agents"].batch = 1
        self.clouds["ec2"].stop_s, self.clouds["ec2"].start_s = random.uniform(1, 10), 3
        self.clouds["ec2"].lags = self.clouds["ec2"].first_orders = True
        self.replicas = [Replica(self, name) for name in "AB"]
        for replica in self.replicas:
            replica.start()

    def _pools(self):
        random = self.random

        def keys():
            return {
                "registration": random.choice(["jit", "jit", "token"]),
                "idle_timeout_s": random.choice([0, 10, 30]),
                "boot_timeout_s": 60,
                "job_timeout_s": random.choice([120] * 9 + [3000]),
                "rerun_interrupted": random.random() < 0.7,
                "max_age_s": random.choice([100, 3600]),
                "scopes": ("acme", "other/app"),
            }

        def standbys():
            return {"ec2": Ec2Needs(launch_template="ci"), "standby": random.choice([0, 1, 3])}

        both, size = ("agents", "ec2"), random.randint(1, 2)
        return (
            pool(
                max=random.randint(5, 20),
                **random.choice([{"warm": 0}, {"warm": 1}, {"target_wait_s": 2}]),
                providers=random.choice([both, both, both[::-1]]),
                **standbys(),
                **keys(),
            ),
            pool("mac", ("mac",), min=size, max=size, **keys()),
            pool(
                "reused",
                reuse=True,
                max=random.randint(3, 8),
                providers=random.choice([both, ("ec2",)]),
                **standbys(),
                claim_timeout_s=30,
                max_uses=random.choice([2, 100]),
                **keys(),
            ),
        )

    def _workload(self):
        """Workflow runs, each of one or two stages of parallel jobs."""
        random, runs, count = self.random, [], 0
        while count < JOBS:
            kind = random.choice(["linux"] * 5 + ["claim"] * 4 + ["mac"])
            widest = {"linux": 8, "claim": 3, "mac": 2}[kind]
            stages = [random.randint(1, widest) for _ in range(random.randint(1, 2))]
            runs.append(self._workflow(1000 + len(runs), kind, stages, Random(random.random())))
            count += sum(stages)
        self._runs = len(runs)
        return runs

    async def _workflow(self, run_id, kind, stages, random):
        await asyncio.sleep(random.uniform(0, STORM_S))
        repository = random.choice(["acme/api", "acme/api", "acme/site", "other/app"])
        labels = [str(run_id) if kind == "claim" else kind]
        for stage, width in enumerate(stages, start=1):
            jobs = [self._queue(repository, labels, run_id, random) for _ in range(width)]
            self.github.runs[run_id].unfinished = stage < len(stages)
            while any(job.status != "completed" for job in jobs):
                await asyncio.sleep(2)

    def _queue(self, repository, labels, run_id, random):
        github, twist = self.github, random.random()
        seconds = random.choice([0.3, 2, 3, 5, 10, 60]) * random.uniform(0.5, 1)
        gated, held = twist < 0.04, 0.04 <= twist < 0.08
        job = github.queue_job(
            repository,
            labels,
            [str(seconds)],
            f"job {len(self.jobs)}",
            run_id,
            environment="x" * gated,
            held=held,
        )
        self.jobs.append(job)
        if twist < 0.12:
            turn = github.approve_job if gated else github.release_job if held else self._cancel
            asyncio.get_running_loop().call_later(random.uniform(0, 60), turn, job)
        return job

    def _cancel(self, job):
        self.cancelled.append(job)
        self.github.cancel_job(job)

    def _storm(self):
        random = self.random
        names = random.choices(list(FAULTS), k=random.randint(*FAULT_COUNTS))
        lengths = (random.choice([15, 45, 90]) * random.random() for _ in names)
        return [self._fault(name, random.uniform(0, STORM_S), next(lengths)) for name in names]

    async def _fault(self, name, start_s, length_s):
        await asyncio.sleep(start_s)
        self.note(f"FAULT {name}, for {length_s:.0f} s")
        self.faults.append(name)
        async with FAULTS[name](self):
            await asyncio.sleep(length_s)
        self.note(f"END of {name}")

    def _announce(self, action, job):
        async def deliver(fact, delay_s):
            await asyncio.sleep(delay_s)
            self.random.choice(self.replicas).deliver(fact)

        if job.attempt > 1 and job not in self.jobs:
            self.jobs.append(job)
        self.note(f"GitHub: job {job.id} {action}", job.runner_name)
        for delay_s in self.webhook_faults[-1](self.random) if self.webhook_faults else [0.2]:
            outside(deliver(fact_of(job, 0, status=action), delay_s))

    def _unfinished(self, storm):
        yield from checks.unfinished(self)
        for task in storm:
            if task.done():
                task.result()
            else:
                yield "job stranded: a workflow run has yet to end"

    async def _close_pools(self):
        """As an operator takes it all down: restart with no fixed or warm machines, or standbys."""
        self.note("closing the pools")
        self._check()
        self.lose_sight()
        none = {"min": 0, "warm": 0, "target_wait_s": None, "standby": 0}
        pools = tuple(
            replace(each, **none, needs={n: v for n, v in each.needs.items() if n != "ec2"})
            for each in self.config.pools
        )
        self.config = replace(self.config, pools=pools)
        for replica in self.replicas:
            replica.crash()
        await asyncio.sleep(0)
        self.replicas[0].start()

    async def _until_none(self, complaints, within_s):
        deadline = clock() + within_s
        await self._until(lambda: clock() > deadline or next(complaints(), None) is None)
        if complaint := next(complaints(), None):
            raise Broken(complaint)

    async def _until(self, condition):
        while not condition():
            await asyncio.sleep(CHECK_EVERY_S)
            self.github.tick()
            self._check()

    def _check(self):
        for name, cloud in self.clouds.items():  # a launch may have been under way at the cut
            if any(replica.routes[name].cut for replica in self.replicas):
                self.unheard.update(cloud.instances)
        if complaint := next(checks.safety(self), None) or next(iter(self.bugs), None):
            raise Broken(complaint)
