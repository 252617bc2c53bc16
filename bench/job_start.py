"""From queued to the first step: a machine of the process driver, beside the runner by hand.

It measures GitHub's own runner with `make bench ARGS=job-start RUNNER=FOLDER`, and otherwise the
stand-in, padded to the same size.
"""

import asyncio
import os
import random
import sys
from statistics import median

from bench.figures import Figure
from hostler.core.percentiles import percentile
from hostler.demo.github import GitHub
from tests.support.runners import RUNNER, jit_config
from tests.support.serve import Serve
from tests.support.waiting import until

JOBS = 30
QUIET_S = 0.5
# The step reads the clock itself, because its log reaches GitHub some time later.
STEP = f"{sys.executable} -I -S -c 'import time; print(time.time())'"
POOL = '[[pools]]\nname = "linux"\nlabels = ["self-hosted", "linux"]\nmin = 0\nwarm = 0\n'


async def job_start(folder):
    """30 jobs each way, one at a time, with no warm machine"""
    async with GitHub() as github, GitHub() as unscaled, Serve(folder, github) as serve:
        unscaled.add_repository("acme/api")
        ready = lay_out(folder / "by-hand")
        lay_out(folder / "runner")
        serve.configure(POOL)
        await serve.start()
        os.sync()  # or the first jobs would wait for the runners to be written
        hand_s, hostler_s = [], []
        for number in range(JOBS):  # by turns, so that other load falls on both alike
            await asyncio.sleep(QUIET_S)
            hand_s.append(await by_hand(unscaled, ready, f"runner-{number}"))
            await asyncio.sleep(QUIET_S)
            hostler_s.append(await by_hostler(serve))
            await serve.all_gone()
        in_a_row_s = [await by_hostler(serve) for _ in range(JOBS)]
        await serve.all_gone()
    return [
        Figure("queued to first step, by hand, median", median(hand_s), "s"),
        Figure("queued to first step, by Hostler, median", median(hostler_s), "s"),
        Figure("Hostler adds, between the medians", median(hostler_s) - median(hand_s), "s", 0.3),
        Figure("by Hostler, p90", percentile(hostler_s, 0.9), "s"),
        Figure("by Hostler, queued as the last job ends, median", median(in_a_row_s), "s"),
    ]


async def by_hostler(serve):
    job = serve.queue(STEP)
    await serve.finish(job)
    return float(job.log) - job.queued_at


async def by_hand(github, runner, name):
    """With no delay at all: no webhook to wait for, no folder to make, and not even `run.sh`."""
    job = github.queue_job("acme/api", ["linux"], [STEP])
    env = dict(os.environ, ACTIONS_RUNNER_INPUT_JITCONFIG=await jit_config(github, name))
    listener = await asyncio.create_subprocess_exec(
        runner / "bin/Runner.Listener", "run", env=env, stdout=asyncio.subprocess.DEVNULL
    )
    try:
        await until(lambda: listener.returncode is not None)
    finally:
        if listener.returncode is None:
            listener.kill()
    assert job.conclusion == "success", job.log
    return float(job.log) - job.queued_at


def lay_out(folder):
    runner = RUNNER.install(folder)
    return runner if RUNNER.is_real else pad(runner)


def pad(runner):
    """Add what the real one has: .NET's libraries, and two of Node.js with npm's many files."""
    sizes = {f"bin/Library{number}.dll": 320_000 for number in range(300)}
    for node in ("externals/node20", "externals/node24"):
        sizes[f"{node}/bin/node"] = 135_000_000
        for number in range(2350):
            package = f"{node}/lib/node_modules/npm/node_modules/package{number // 10}"
            sizes[f"{package}/{'lib/' * (number % 2)}file{number}.js"] = 7_500
    for name, size in sizes.items():
        (runner / name).parent.mkdir(parents=True, exist_ok=True)
        (runner / name).write_bytes(random.randbytes(500) * (size // 500))
    return runner
