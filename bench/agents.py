"""Agents over pinned TLS: what one adds to a machine's start, and what many cost a coordinator."""

import asyncio
import random
import time
from contextlib import AsyncExitStack

import aiohttp
import psutil
from structlog.testing import capture_logs

from bench.figures import Figure
from hostler.agent.link.channel import Link
from hostler.agent.link.joining import read_token
from hostler.agent.link.messages import (
    Ack,
    CreateRunner,
    Departure,
    DestroyRunner,
    Offer,
    RunnerEvent,
    SendOrders,
    Status,
    encode,
)
from hostler.agent.tasks import cancel
from hostler.core.percentiles import percentile
from hostler.demo.github import GitHub
from tests.agent.link.joining_rig import Hub, Remote
from tests.agent.rig import start as start_machine
from tests.support.serve import TOKEN, Serve
from tests.support.waiting import until

AGENTS = 200
SLOTS = 10
HEARTBEAT_S = 5
WINDOW_S = 60  # long enough to hold a sweep and two timed passes


async def start(folder):
    """200 launches through the real link and daemon, to a driver that takes no time"""
    added_ms = []
    with capture_logs():
        async with Hub(folder).running() as hub, hub.linked(await hub.joined("host")):
            for number in range(200):
                began = time.perf_counter()
                instance = await start_machine(hub.provider, f"n{number}", "host")
                added_ms.append(1000 * (time.perf_counter() - began))
                await hub.provider.end(instance)
    return [
        Figure("launch issued to answered, median", percentile(added_ms, 0.5), "ms"),
        Figure("launch issued to answered, p99", percentile(added_ms, 0.99), "ms", 100),
    ]


async def fleet(folder):
    """A real `serve`, and 200 simulated agents with 2,000 machines that wait for jobs"""
    async with GitHub() as github, Serve(folder, github) as serve, AsyncExitStack() as stack:
        # GitHub's limits would let 2,000 JIT configs through in 11 minutes. One token serves all.
        pool = '[[runners]]\nlabels = ["self-hosted", "linux"]\nregistration = "token"\n'
        serve.use_proxy()
        serve.configure_for_agents(f"{pool}count = {AGENTS * SLOTS}")
        await serve.start()
        agents = [SimulatedAgent(host, github) for host in await join(serve, folder, AGENTS)]
        stack.push_async_callback(cancel, [asyncio.create_task(agent.run()) for agent in agents])

        async def running():
            (pool,) = (await serve.get("/api/v1/status"))["pools"]
            return pool["statuses"].get("running", 0)

        async def filled():
            return await running() == AGENTS * SLOTS

        await until(filled, timeout=600, interval=2)
        await asyncio.sleep(2 * HEARTBEAT_S)
        process = psutil.Process(serve.process.pid)
        filling_s, beats = sum(process.cpu_times()[:2]), sum(agent.beats for agent in agents)
        await asyncio.sleep(WINDOW_S)
        used_s = sum(process.cpu_times()[:2]) - filling_s
        beats = sum(agent.beats for agent in agents) - beats
        return [
            Figure("coordinator's CPU, of one core", 100 * used_s / WINDOW_S, "%", 25),
            Figure("heartbeats a second", beats / WINDOW_S),
            Figure("machines lost meanwhile", AGENTS * SLOTS - await running(), at_most=0),
            Figure("coordinator's memory", process.memory_info().rss / 2**20, "MiB"),
            Figure("its CPU to start, join them and fill the pool", filling_s, "s"),
        ]


async def join(serve, folder, count):
    hosts = [Remote(folder, f"host-{number}") for number in range(count)]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        for host in hosts:
            async with http.post(f"{serve.url}/api/v1/agents/tokens", ssl=False) as reply:
                await host.join(read_token((await reply.json())["token"]), host.name)
    return hosts


class SimulatedAgent:
    """It dials as a real one does. Its guests are reports: they boot and register at once."""

    def __init__(self, host, github):
        self.beats = 0
        self._github = github
        self._host = host
        self._reports = {}

    async def run(self):
        await self._host.link(self._serve)

    async def _serve(self, channel):
        labels = frozenset({"linux"})
        offer = Offer(driver="simulated", labels=labels, slots=SLOTS, isolates=True)
        await channel.send(encode(Status(offer, ())))
        self._link = Link(channel)
        try:
            await self._link.run(self._obey)
        finally:
            self._reports.clear()

    def _obey(self, message):
        match message:
            case CreateRunner():
                self._link.post(Ack(message.id))
                self._reports[message.id] = {"seq": 0, "version": 1}
                self._report(message.id, signal="UD_OK")
                self._beat_in(random.uniform(0, HEARTBEAT_S), message.id)
            case SendOrders() if message.id in self._reports:
                runner, taken = message.orders.get("runner"), {}
                if runner and "runner_name" not in self._reports[message.id]:
                    taken = {"signal": "UD_REG_OK", "runner_name": runner["name"]}
                    github = self._github
                    github.connect(github.register("acme", runner["name"], runner["labels"]))
                self._report(message.id, orders_seq=message.seq, **taken)
            case DestroyRunner():
                self._reports.pop(message.id, None)
                self._link.post(RunnerEvent(message.id, gone=Departure()))

    def _report(self, instance_id, **changes):
        report = self._reports[instance_id]
        report.update(changes, seq=report["seq"] + 1)
        self._link.post(RunnerEvent(instance_id, dict(report)))

    def _beat_in(self, delay_s, instance_id):
        def beat():
            if instance_id in self._reports:
                self.beats += 1
                self._report(instance_id)
                self._beat_in(HEARTBEAT_S, instance_id)

        asyncio.get_running_loop().call_later(delay_s, beat)
