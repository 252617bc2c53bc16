"""From webhook to launch: a real `serve` on SQLite, real guests, and the stand-ins for GitHub."""

import asyncio
import re
from contextlib import asynccontextmanager

from bench.figures import Figure
from hostler.core.percentiles import percentile
from hostler.demo.github import GitHub
from tests.support.serve import ON_DEMAND, Serve


async def trickle(folder):
    """200 jobs, one at a time"""
    async with serving(folder) as serve:
        jobs = []
        for _ in range(200):
            jobs.append(serve.queue())
            await serve.finish(jobs[-1])
        return await figures(serve, jobs, p99_ms=50)


async def burst(folder):
    """100 jobs at once, each a second long"""
    async with serving(folder) as serve:
        jobs = [serve.queue("sleep 1") for _ in range(100)]
        await serve.finish(*jobs, timeout=300)
        return await figures(serve, jobs, machines=102)


@asynccontextmanager
async def serving(folder):
    async with GitHub() as github, Serve(folder, github) as serve:
        serve.module = "bench.timed_serve"
        serve.configure(ON_DEMAND + 'max = 200\nidle_timeout = "5s"', slots=200)
        await serve.start()
        # Past the first poll, which would find jobs before their webhooks.
        await asyncio.sleep(1)
        yield serve


async def figures(serve, jobs, p99_ms=float("inf"), machines=float("inf")):
    await serve.all_gone()
    queued = {
        d.headers["X-GitHub-Delivery"] for d in serve.webhook.deliveries if d.action == "queued"
    }
    stamps = re.findall(r"timed (\w+) (\S+) ([\d.]+)", serve.log)
    received = sorted(float(at) for _, key, at in stamps if key in queued)
    launched = sorted(float(at) for kind, _, at in stamps if kind == "launch")
    # Machines are interchangeable, so the nth launch answers the nth webhook.
    delays_ms = [1000 * (b - a) for a, b in zip(received, launched, strict=False)]
    waits = [job.started_at - job.queued_at for job in jobs]
    calls = [
        call for call in serve.github.requests if call.method != "GET" or "/jobs/" in call.path
    ]
    return [
        Figure("webhook received to launch issued, median", percentile(delays_ms, 0.5), "ms"),
        Figure("webhook received to launch issued, p99", percentile(delays_ms, 0.99), "ms", p99_ms),
        Figure("queued to started, median", percentile(waits, 0.5), "s"),
        Figure("machines used", len(launched), at_most=machines),
        Figure("REST calls for each job, listings apart", len(calls) / len(jobs)),
    ]
