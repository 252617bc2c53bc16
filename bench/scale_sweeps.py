"""What sweeping a scope of 10,000 runners takes of GitHub's rate limit, on virtual time."""

import asyncio
from itertools import count
from random import Random

from bench.figures import Figure
from hostler.demo.github.model import Runner
from tests.fakes.organisation import QUOTA, Organisation
from tests.fakes.world import INSTALLATION, World
from tests.support.virtual import clock, virtual_time

RUNNERS = 10_000
HOUR_S = 3600  # which is also how long a runner lasts, so 10,000 use up the quota of JIT configs


async def sweeps(_folder):
    """An hour of the production coordinator and GitHub client, on a token of 5,000 calls an hour,
    in an organisation with 10,000 runners that each last an hour, and in one with 1,000. One is
    an orphan of ours; the rest are not ours, and cost as much to list (simulated)."""
    tenth = await asyncio.to_thread(_sweep, RUNNERS // 10)
    full = await asyncio.to_thread(_sweep, RUNNERS)
    return [*(figure._replace(what=f"A tenth: {figure.what}") for figure in tenth), *full]


class _Counted(Organisation):
    pages = 0

    async def send(self, request, token):
        self.pages += request.route.endswith("/actions/runners")
        return await super().send(request, token)


@virtual_time
async def _sweep(size):
    world, random, numbers = World(), Random(1), count(10**6)
    acme = _Counted(world, 0)
    world.scale_sets.runners = acme.runners
    orphan = world.github.register("acme", f"{INSTALLATION}-lost-1", ["linux"])
    registrations, others = world.github.registrations, []

    def arrive():  # not by `register`, which compares each name with every other
        others.append(number := next(numbers))
        runner = Runner(number, f"other-{number}", "acme", orphan.group, ["other"], True, clock())
        registrations[number] = runner

    for _ in range(size):
        arrive()
    async with world:
        began, orphaned_s, troubled_s = clock(), 0, 0
        while clock() < began + HOUR_S:
            await asyncio.sleep(step_s := random.expovariate(2 * size / HOUR_S))
            if random.random() < 0.5:
                arrive()
            else:
                del registrations[others.pop(random.randrange(len(others)))]
            orphaned_s += step_s * (orphan.id in registrations)
            troubled_s += step_s * bool(world.views.problems())
    return [
        Figure("Share of the hourly quota", 100 * acme.pages / QUOTA, "%", 15),
        Figure("Until the orphan was removed", orphaned_s / 60, "min", 30),
        Figure("With a problem in `status`", troubled_s / 60, "min", 0),
        Figure("Requests that GitHub refused", acme.refused, at_most=0),
    ]
