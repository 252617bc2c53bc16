"""Polling an organisation of 2,000 repositories with no webhooks, simulated on virtual time."""

import asyncio
import math
from random import Random

from bench.figures import Figure
from hostler.core.percentiles import percentile
from tests.fakes.organisation import Organisation
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time

REPOSITORIES = 2000
ACTIVE = 50
JOB_EVERY_S = 30  # among the active repositories; a tenth as often, a dormant one has a job too
WARM_FOR_S = 3600
APP_QUOTA = 12_500  # What an installation of this size gets, short of Enterprise Cloud.


async def organisation(_folder):
    """2,000 repositories, 50 of them active, on 5,000 calls an hour and new tokens (simulated)."""
    return await asyncio.to_thread(_simulate, round_min=30)


async def opaque_etags(_folder):
    """The same as an App, if GitHub's ETags could not be worked out for a new token (simulated)."""
    return await asyncio.to_thread(_simulate, round_min=math.inf, opaque=True, quota=APP_QUOTA)


@virtual_time
async def _simulate(round_min, **github):
    """`round_min` is the target for the time between two polls of a dormant repository."""
    world, random = World(pool(max=200), poll_s=60), Random(1)
    # The world has one repository of its own.
    acme = Organisation(world, REPOSITORIES - 1, rotating=True, **github)
    dormant = random.sample(acme.names, len(acme.names))
    active = [dormant.pop() for _ in range(ACTIVE)]
    waits = {"active": [], "pushed": [], "dormant": []}

    async def measure(kind, name):
        # Runners made for other jobs would serve a dormant repository's before it was found.
        job = world.queue(repository=name, labels=["linux" if kind == "active" else "other"])
        live = world.context.records.jobs.live
        await world.until(lambda: str(job.id) in live or job.status == "completed", 4 * 3600)
        waits[kind].append(clock() - job.created_at)
        if kind != "active":
            world.github.cancel_job(job)

    async def keep_busy(tasks):
        while True:
            for name in active:
                await asyncio.sleep(random.uniform(0, 2 * JOB_EVERY_S))
                world.github.repositories[name].pushed_at = clock()
                tasks.create_task(measure("active", name))

    for name in active:
        world.github.repositories[name].pushed_at = clock()
        world.queue(repository=name)
    async with world, asyncio.TaskGroup() as tasks:
        began, busy = clock(), tasks.create_task(keep_busy(tasks))
        while len(acme.polled) < REPOSITORIES:
            await asyncio.sleep(10)
        cold = [
            Figure("Cold: share of the hourly quota", 100 * acme.hourly_share, "%", 50),
            Figure("Cold: share of a minute's points", 100 * acme.minute_share, "%", 50),
            Figure("Cold: active, longest discovery", max(waits["active"]), "s", 90),
            Figure("Cold: every repository polled once", (clock() - began) / 60, "min"),
        ]
        await asyncio.sleep(600)  # for the bucket to fill
        for each in (acme.sent, acme.charged, waits["active"]):
            each.clear()
        rounds_s = []
        for _ in range(WARM_FOR_S // (10 * JOB_EVERY_S)):
            await asyncio.sleep(random.uniform(5, 15) * JOB_EVERY_S)
            rounds_s.append(world.coordinator.unseen_s()["dormant"])
            tasks.create_task(measure("dormant", dormant.pop()))
            world.github.repositories[pushed := dormant.pop()].pushed_at = clock()
            tasks.create_task(measure("pushed", pushed))
        busy.cancel()
    return [
        *cold,
        Figure("Warm: share of the hourly quota", 100 * acme.hourly_share, "%", 50),
        Figure("Warm: share of a minute's points", 100 * acme.minute_share, "%", 50),
        Figure("Warm: active, median discovery", percentile(waits["active"], 0.5), "s"),
        Figure("Warm: active, longest discovery", max(waits["active"]), "s", 90),
        Figure("Warm: dormant with a push, longest discovery", max(waits["pushed"]) / 60, "min", 7),
        Figure("Warm: dormant, longest discovery", max(waits["dormant"]) / 60, "min", round_min),
        Figure("Warm: dormant, longest between polls", max(rounds_s[4:]) / 60, "min", round_min),
        Figure("Requests that GitHub refused", acme.refused, at_most=0),
    ]
