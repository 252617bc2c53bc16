"""`hostler replay` and `warm = "auto"`, on two projects' real jobs and on made-up ones."""

import csv
import math
import subprocess
import sys
import time
from collections import Counter
from functools import cache
from itertools import pairwise
from statistics import mean
from typing import NamedTuple

from bench.figures import Figure, Skipped
from hostler.core.model.schedules import DAY_S
from hostler.replay import sheet
from hostler.replay.model import replay
from tests.conftest import SHARED_DATA
from tests.support import workloads

BOOT_S = 40
LEAST_JOBS = 2000  # for a label set to be a pool
TARGETS_S = 15, 20, 30
WARMS = 0, 1, 2, 4, 8, 16
MOST_IDLE = {"iree": 0.25, "bitcoin-core": 0.5}
# Mean wait and machine time at each of WARMS, from another's model that steps a second at a time.
REFERENCE = {
    "iree": ((40, 30.2, 24, 13, 1.8, 0.2), (1.086, 1.504, 1.931, 2.786, 4.520, 8.033)),
    "bitcoin-core": ((40, 37.8, 35.6, 31.2, 22.7, 5.9), (1.036, 1.234, 1.432, 1.828, 2.621, 4.207)),
}


class Point(NamedTuple):
    wait_s: float
    machine_time: float  # over job time


async def speed(folder):
    """the whole command on 25,000 jobs: iree's, and the first of them again a fortnight later"""
    jobs, path = real("iree"), folder / "jobs.csv"
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["run_id", "workflow", "job_name", "labels", "queued_at", "duration_s"])
        for n in range(25_000):
            again, job = n // len(jobs), jobs[n % len(jobs)]
            at = time.strftime("%FT%TZ", time.gmtime(job.queued_at + again * 14 * DAY_S))
            names = job.workflow, job.name, ";".join(job.labels)
            rows.writerow([job.run_id * 2 + again, *names, at, job.duration_s])

    def seconds(*options):
        began, command = time.monotonic(), [sys.executable, "-m", "hostler", "replay", path]
        subprocess.run([*command, *options], cwd=folder, capture_output=True, check=True)
        return time.monotonic() - began

    return [
        Figure("every label set a pool, warm = 2", seconds("--warm=2"), "s", at_most=20),
        Figure('the same, warm = "auto"', seconds("--target-wait=20s"), "s", at_most=20),
    ]


async def reference(folder):
    """fixed `warm` of 0 to 16, against the reference points that come with the traces"""
    figures = []
    for name, expected in REFERENCE.items():
        pairs = list(zip(fixed(name), map(Point, *expected), strict=True))
        wait_s = max(abs(ours.wait_s - theirs.wait_s) for ours, theirs in pairs)
        share = max(abs(ours.machine_time / theirs.machine_time - 1) for ours, theirs in pairs)
        figures += [
            Figure(f"{name}: mean wait, furthest off", wait_s, "s", at_most=0.5),
            Figure(f"{name}: machine time, furthest off", 100 * share, "%", at_most=1),
        ]
    return figures


async def forecast(folder):
    """idle time of "auto" over that of fixed `warm` at the same mean wait; simulated machines"""
    return [
        figure
        for name, most in MOST_IDLE.items()
        for figure in compared(name, real(name), fixed(name), most)
    ]


async def others(folder):
    """the same on made-up traces, with the same constants; only the wait has a target"""
    figures = []
    for workload in workloads.ALL:
        jobs = workload()
        curve = [point(jobs, warm=0)]
        while curve[-1].wait_s > min(TARGETS_S) / 2:
            curve.append(point(jobs, warm=2 ** (len(curve) - 1)))
        figures += compared(workload.__name__, jobs, curve)
    return figures


def compared(name, jobs, curve, most=math.inf):
    least = curve[0].machine_time
    for target_s in TARGETS_S:
        auto = point(jobs, target_wait_s=target_s)
        idle, fixed_idle = auto.machine_time - least, between(curve, auto.wait_s) - least
        bounds = {"at_least": 0.8 * target_s, "at_most": 1.2 * target_s}
        yield Figure(f"{name}: mean wait at {target_s} s", auto.wait_s, "s", **bounds)
        yield Figure("  fixed warm's idle time, of job time", 100 * fixed_idle, "%")
        yield Figure("  auto's, of that", 100 * idle / fixed_idle, "%", at_most=100 * most)


@cache
def real(name):
    path = SHARED_DATA / "traces" / f"{name}.csv"
    if not path.exists():
        raise Skipped(f"{name}.csv is not in ../shared/data/traces")
    return sheet.load(path).jobs


@cache
def fixed(name):
    return [point(real(name), warm=warm) for warm in WARMS]


def point(jobs, **sizes):
    counts = Counter(job.labels for job in jobs)
    pools = [
        workloads.pool(str(labels), labels=labels, required_labels=frozenset(labels), **sizes)
        for labels, count in counts.items()
        if count >= LEAST_JOBS or len(counts) == 1
    ]
    outcomes = replay(pools, jobs, BOOT_S).pools
    wait_s = mean(wait_s for outcome in outcomes for wait_s in outcome.waits)
    return Point(wait_s, sum(o.machine_s for o in outcomes) / sum(o.job_s for o in outcomes))


def between(curve, wait_s):
    """The machine time for a wait, on the straight line between its neighbours."""
    slow, fast = next((a, b) for a, b in pairwise(curve) if a.wait_s >= wait_s >= b.wait_s)
    along = (slow.wait_s - wait_s) / (slow.wait_s - fast.wait_s)
    return slow.machine_time + along * (fast.machine_time - slow.machine_time)
