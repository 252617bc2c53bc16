"""1,000 pools and 30,000 queued jobs in a real `serve`, beside a tenth of each."""

import asyncio
import gc
import math
import signal
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from statistics import median

import aiohttp
from msgspec.structs import replace
from structlog.testing import capture_logs

from bench.agents import join
from bench.figures import Figure
from bench.long_queue_fleet import MACHINES_PER_POOL, Fleet, FullAgent, Shape, labels_for
from bench.scale_fleet import peak_mb
from hostler.agent.tasks import cancel
from hostler.config import load
from hostler.demo.github import GitHub
from hostler.net.replies import API_TIMEOUT_S
from hostler.stores.sqlite import schema
from hostler.stores.sqlite.store import open_store
from tests.support.serve import TOKEN, Serve
from tests.support.waiting import until

FULL = Shape(pools=1000, queued=30_000, past=20_000)
ASKS, STILL_S = 3, 8
PAGE_MS, WEBHOOK_MS, TURN_MS, PASS_MS, GROWTH = 100, 250, 100, 20, 10

PAGES = (
    "/api/v1/search/jobs",
    "/api/v1/search/jobs?status=queued,waiting&offset=2000",
    "/api/v1/search/jobs?pool=pool0",
    "/api/v1/search/jobs?q=typo",
    "/api/v1/search/jobs?status=ended",
    "/api/v1/search/machines",
    "/api/v1/search/machines?q=busy+pool3",
    "/api/v1/search/claims",
)
OTHERS = (
    "/metrics",
    "/api/v1/status",
    "/api/v1/jobs",
    "/api/v1/jobs?all=1",
    "/api/v1/jobs/{job}",
    "/api/v1/machines",
    "/api/v1/machines/{machine}",
    "/api/v1/machines/{machine}x",  # a near miss, which gets a hint
    "/api/v1/agents",
    "/api/v1/charts?hours=24",
    "/api/v1/costs?since=1d&by=workflow",
    "/api/v1/openapi.json",
    "/",
)
DASHBOARD = "/api/v1/status", "/api/v1/search/jobs?status=queued,waiting", "/api/v1/charts"


async def spread(folder):
    """A real `serve` with 1,000 pools, 5,000 busy machines on 100 simulated agents, and 30,000
    queued jobs of as many runs, spread over the pools; and a tenth of each. Ten webhooks a second
    are timed throughout. A request is the median of 3; passes and turns are in CPU time."""
    return await _compare(folder, FULL)


async def one_pool(folder):
    """As `long-queue`, with every queued job in one pool"""
    return await _compare(folder, FULL._replace(only=0))


async def one_reuse_pool(folder):
    """As `long-queue`, with every queued job in one `reuse` pool"""
    return await _compare(folder, FULL._replace(only=9))


async def _compare(folder, shape):
    tenth = await measure(folder / "tenth", shape.tenth())
    full = await measure(folder / "full", shape)
    figures = []
    for small, large in zip(tenth, full, strict=True):
        figures += large, small._replace(what="  on a tenth")
    growths = (
        large.value / small.value for small, large in zip(tenth, full, strict=True) if small.value
    )
    return [*figures, Figure("The most that any figure grows", max(growths), "x", GROWTH)]


async def measure(folder, shape):
    async with _running(folder, shape) as run:
        with run.phase("a start"):
            await run.serve.start()
            await run.settled()
        with run.phase("passes alone"):
            await asyncio.sleep(STILL_S)
        with run.phase("requests"):
            figures = [await run.ask(path, PAGE_MS) for path in PAGES]
            figures += [await run.ask(path) for path in OTHERS]
            await asyncio.gather(*map(run.ask, (*DASHBOARD, "/metrics")))
        with run.phase("a reload"):
            await run.reload()
        return [*figures, *await run.timings()]


@asynccontextmanager
async def _running(folder, shape):
    folder.mkdir()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.enter_context(capture_logs())
        github = await enter(GitHub())
        serve = await enter(Serve(folder, github))
        serve.url, serve.tls = f"https://127.0.0.1:{serve.port}", False
        serve.webhook.drop = lambda _: True  # The probe sends them instead.
        _configure(serve, shape.tables()[:1])
        await serve.start()
        hosts = await join(serve, folder, shape.hosts)
        installation = (await serve.get("/api/v1/status"))["installation"]
        serve.process.terminate()
        await serve.process.wait()

        _configure(serve, shape.tables())
        config = load(serve.config, serve.env)
        fleet = Fleet(shape, config, installation, github)
        async with open_store(config.state_dir / schema.FILE) as store:
            await store.lease.take()
            await store.put([replace(record, version=1) for record in fleet.records])
        gc.freeze()  # This process times requests, so it must not stop to look over all that.
        stack.callback(gc.unfreeze)
        agents = map(FullAgent, hosts, [github] * len(hosts), fleet.reports)
        stack.push_async_callback(cancel, [asyncio.create_task(agent.run()) for agent in agents])
        serve.module = "bench.long_queue_serve"
        probe = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "bench.long_queue_probe", str(serve.port), *labels_for(0, 0)),
            stdout=stack.enter_context((folder / "webhooks").open("w")),
        )
        stack.push_async_callback(_end, probe)
        http = await enter(aiohttp.ClientSession(headers={"Authorization": f"Bearer {TOKEN}"}))
        yield _Run(serve, shape, fleet, http, probe)


def _configure(serve, tables):
    serve.configure(*tables, server={"tls": "self-signed"}, slots=0)


async def _end(process):
    if process.returncode is None:
        process.kill()
    await process.wait()


class _Run:
    def __init__(self, serve, shape, fleet, http, probe):
        self.serve, self._shape, self._http, self._probe = serve, shape, http, probe
        last_queued = fleet.records[2 * shape.pools * MACHINES_PER_POOL + shape.queued - 1]
        self._names = {"job": last_queued.id, "machine": fleet.records[0].id}
        self._phases = {}

    @contextmanager
    def phase(self, name):
        began = time.monotonic()
        yield
        self._phases[name] = began, time.monotonic()

    async def settled(self, first_min=0):
        """Until every pool has been planned and every agent is back; and then for a heartbeat."""

        async def is_settled():
            async with self._http.get(f"{self.serve.url}/api/v1/status", ssl=False) as response:
                if response.status == 503:  # The term has yet to begin.
                    return False
                status = await response.json()
            pools, connected = status["pools"], sum(each["connected"] for each in status["agents"])
            planned = pools[0]["min"] == first_min and all(pool["target"] for pool in pools)
            return planned and connected == self._shape.hosts

        await until(is_settled, timeout=300, interval=1)
        await asyncio.sleep(5)

    async def reload(self):
        first, *rest = self._shape.tables()
        _configure(self.serve, [f"{first}min = 1\n", *rest])
        self.serve.process.send_signal(signal.SIGHUP)
        await self.settled(first_min=1)

    async def ask(self, path, at_most=1000 * API_TIMEOUT_S):
        took_ms, url = [], self.serve.url + path.format(**self._names)
        for _ in range(ASKS):
            began = time.perf_counter()
            async with self._http.get(url, ssl=False) as response:
                body = await response.read()
            took_ms.append(1000 * (time.perf_counter() - began))
            if response.status == 503:  # It ran out of time.
                return Figure(path.removeprefix("/api/v1"), math.inf, "ms", at_most)
            assert response.status in ((404,) if path.endswith("}x") else (200, 202)), body
        return Figure(path.removeprefix("/api/v1"), median(took_ms), "ms", at_most)

    async def timings(self):
        await self._check_the_load()
        folder = self.serve.folder
        webhooks = [line.split() for line in (folder / "webhooks").read_text().splitlines()]
        notes = [line.split() for line in (folder / "timings").read_text().splitlines()]
        passes, turns = ([n[1:] for n in notes if n[0] == kind] for kind in ("pass", "turn"))

        def during(name, rows):
            began, ended = self._phases[name]
            return [float(ms) for at, ms, *_ in rows if began <= float(at) <= ended]

        one_change = median(during("passes alone", passes))
        figures = [Figure("A pass with one change, median", one_change, "ms", PASS_MS)]
        for name in self._phases:
            slowest, longest = max(during(name, webhooks)), max(during(name, turns), default=0)
            bound = TURN_MS if name == "requests" else WEBHOOK_MS
            figures += (
                Figure(f"The slowest webhook during {name}", slowest, "ms", WEBHOOK_MS),
                Figure(f"The loop's longest turn during {name}", longest, "ms", bound),
            )
        return [*figures, Figure("Peak memory", peak_mb(self.serve.process.pid), "MB")]

    async def _check_the_load(self):
        """The figures count only if the fleet and its queue lasted to the end."""
        shape, get = self._shape, self.serve.get
        assert self._probe.returncode is None
        assert "Traceback" not in self.serve.log, self.serve.log[-5000:]
        assert (await get("/api/v1/search/jobs?status=queued"))["total"] >= shape.queued
        busy = (await get("/api/v1/search/machines?status=busy"))["total"]
        assert busy == shape.pools * MACHINES_PER_POOL, busy
