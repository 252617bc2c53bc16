"""One `hostler serve`: the production coordinator, taking turns with the other."""

import asyncio
from random import Random
from types import SimpleNamespace

from msgspec.structs import replace

from hostler.coordinator import Context
from hostler.coordinator.demand.intake import Intake
from hostler.coordinator.runtime.leadership import take_turns
from hostler.core.model.errors import Unavailable
from tests.fakes.audit import Audited
from tests.fakes.github import FakeJobs
from tests.fakes.world import INSTALLATION
from tests.simulation.ports import LeasedStore, Remote, RemoteCloud, RemoteJobs, Route
from tests.simulation.processes import Process
from tests.support.virtual import clock


class Replica:
    def __init__(self, simulation, name):
        self.name = name
        self.random = Random(simulation.random.random())
        self.routes = {to: Route(self) for to in ("store", "github", *simulation.clouds)}
        self.skew_s = 0  # from its next start
        self.process = None
        self.leading = False
        self._simulation = simulation
        self.trap = None

    def start(self):
        skew_s = self._skew_s = self.skew_s
        self._clock = lambda: clock() + skew_s
        self._store = LeasedStore(self._simulation.disk, self.routes["store"])
        self._intake = Intake(self._store, self._clock)
        self.process = Process()
        self._tasks = {
            self.process.start(self._store.lease.keep()): None,
            self.process.start(take_turns(self._store.lease, self._term)): None,
        }
        for task in self._tasks:
            task.add_done_callback(self._simulation.note_failure)

    def crash(self):
        """Its lease is left to lapse."""
        if self.process:
            process, self.process, self.leading = self.process, None, False
            self._store._port._alive.clear()
            process.thaw()
            for task in self._tasks:
                task.cancel()

    async def strike_at_call(self, calls, blow):
        """Strike as a call goes out or comes back, this many from now; or soon, if it is idle."""
        self.trap = trap = SimpleNamespace(calls=calls, blow=blow, sprung=asyncio.Event())
        try:
            async with asyncio.timeout(20):
                await trap.sprung.wait()
        except TimeoutError:
            self.trap = None
            blow()

    def check_leads(self, act):
        self._simulation.note(f"{self.name} calls {act}")
        if self.process and self._simulation.disk.holder is not self._store._port:
            self._simulation.bugs.append(f"deposed leader acted: {self.name} called {act}")

    async def checkpoint(self):
        trap = self.trap
        trap.calls -= 1
        if trap.calls <= 0:
            self.trap = None
            trap.blow()
            trap.sprung.set()
            await asyncio.sleep(0)

    def deliver(self, fact):
        """A webhook. GitHub does not care what becomes of it."""

        async def receive(intake, fact):
            try:
                await intake.receive(replace(fact, seen_at=self._clock()))
            except Unavailable:
                return

        if self.process:
            task = self.process.start(receive(self._intake, fact))
            self._tasks[task] = None
            task.add_done_callback(lambda done, tasks=self._tasks: tasks.pop(done, None))

    async def _term(self):
        simulation, routes, skew_s = self._simulation, self.routes, self._skew_s
        context = Context(
            config=simulation.config,
            installation=await self._store.installation(INSTALLATION),
            store=self._store,
            intake=self._intake,
            providers={
                name: RemoteCloud(cloud, routes[name], skew_s)
                for name, cloud in simulation.clouds.items()
            },
            runners=Remote(simulation.runners, routes["github"]),
            jobs=RemoteJobs(FakeJobs(simulation.wire), routes["github"], skew_s),
            clock=self._clock,
            random=self.random,
        )
        coordinator, process = Audited(context), self.process
        await coordinator.load()
        self.leading = True
        try:
            await coordinator.run()
        finally:
            if process is self.process:
                self.leading = False
