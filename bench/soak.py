"""The three promises with real processes, judged from outside: `make bench ARGS=soak`.

In the storm, the coordinator and the agent are killed again and again. Then the coordinator's disk
fills. From there on neither restarts, since that would hide a leak. Guests are killed throughout.

SOAK_JOBS and SOAK_SEED change the run. The seed fixes the jobs and the draws, but not the timing.
"""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from random import Random
from statistics import median

import psutil

from bench.figures import Figure
from bench.soak_rig import Disk, Machine, ProbedAgent, ProbedServe, kill
from hostler.coordinator.runtime.records import LINGER_S
from hostler.demo.github import GitHub
from tests.support.waiting import until

JOBS = int(os.environ.get("SOAK_JOBS", "1000"))
SEED = int(os.environ.get("SOAK_SEED", "1"))
STORM_SHARE = 0.25  # of the jobs
JOB_EVERY_S = 0.5  # a steady pace, so that as many ended records linger early as late
MAX_OPEN = 20
FULL_FOR_S = 15
TIMEOUT_S = 180  # for anything to recover
SAMPLE_EVERY_S = 3

AGENT = (
    '[agent]\ndriver = "process"\nprocess.expose_secrets = true\nimage = "../runner"\nslots = 12\n'
)
TABLES = """
[timing]
poll = "5s"
sweep = "10s"
heartbeat = "1s"
watchdog = "1s"

[[pools]]
name = "ephemeral"
labels = ["self-hosted", "linux"]
max = 8
idle_timeout = "15s"

[[pools]]
name = "reuse"
reuse = true
max = 4
idle_timeout = "15s"
"""
# What is sampled, its unit, and the most that it may grow by.
GAUGES = (("memory", "MiB", 3), ("descriptors", "", 10), ("tasks", "", 20), ("objects", "k", 10))


async def soak(folder):
    """1,000 jobs, under kill -9 of the coordinator, the agent and guests, and a full disk"""
    async with GitHub(rng=Random(SEED)) as github, Disk.mounted(folder / ".hostler") as disk:
        github.pickup_timeout_s = github.lost_timeout_s = 10
        github.limits.per_hour = 15_000
        serve = ProbedServe(folder, github, disk)
        serve.configure(TABLES, slots=0)
        agent = ProbedAgent(serve, "host")
        agent.config.write_text(AGENT)
        try:
            await serve.start()
            await agent.join()
            await agent.start()
            return await Soak(serve, agent).run()
        finally:
            if agent.process and agent.process.returncode is None:
                await agent.kill()
            kill(agent.guests())
            await serve.close()


class Soak:
    def __init__(self, serve, agent):
        self.serve, self.agent, self.github = serve, agent, serve.github
        self.ends = {"coordinator": serve, "agent": agent}
        self.jobs = []
        self.kills = Counter()
        self.lost_runners = set()  # on machines that were killed whole
        self.samples = {name: [] for name in self.ends}
        self.ran = serve.folder / "ran"  # each job writes its number here

    async def run(self):
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            feeding = tasks.create_task(self.feed(Random(f"{SEED} jobs")))
            hunting = tasks.create_task(self.kill_guests(Random(f"{SEED} guests")))
            await self.storm(Random(f"{SEED} storm"), feeding)
            outage = await self.fill_disk()
            await self.watch(feeding)
            hunting.cancel()
        await eventually(lambda: not self.open_jobs())
        await eventually(self.nothing_left)
        logs = self.serve.log + self.agent.log
        return [
            Figure(f"jobs, with seed {SEED}", len(self.jobs)),
            Figure("the whole run", time.monotonic() - began, "s"),
            Figure("load average at its end, over 5 minutes", os.getloadavg()[1]),
            *(Figure(f"kills: {whom}", count) for whom, count in sorted(self.kills.items())),
            *outage,
            *self.outcomes(),
            *(Figure(f"left: {what}", n, at_most=0) for what, n in (await self.left()).items()),
            Figure("tracebacks", logs.count("Traceback"), at_most=0),
            *self.growth(),
        ]

    def open_jobs(self):
        return sum(job.status != "completed" for job in self.jobs)

    async def feed(self, random):
        """Every third job is for the reuse pool, three to a run. Some outlast a silence."""
        for number in range(JOBS):
            if not await eventually(lambda: self.open_jobs() < MAX_OPEN):
                return
            length_s = 12 if random.random() < 0.03 else random.random()
            script = f"echo {number} >> '{self.ran}'; sleep {length_s:.2f}"
            if number % 3:
                self.jobs.append(self.serve.queue(script))
            else:
                run_id = 1 + number // 9
                self.jobs.append(self.serve.queue(script, labels=[str(run_id)], run_id=run_id))
                self.github.runs[run_id].unfinished = number % 9 < 6 and number + 3 < JOBS
            await asyncio.sleep(JOB_EVERY_S)

    async def storm(self, random, feeding):
        while len(self.jobs) < STORM_SHARE * JOBS and not feeding.done():
            await asyncio.sleep(random.uniform(1, 9))
            victims = random.choice([["coordinator"], ["agent"], ["agent", "coordinator"]])
            for name in victims:
                await self.ends[name].kill()
                self.kills[name] += 1
            await asyncio.sleep(random.uniform(0, 2))
            for name in victims:
                await self.ends[name].start()

    async def kill_guests(self, random):
        kinds = ("guest", "watchdog", "guest and watchdog", "whole machine")
        while True:
            await asyncio.sleep(random.uniform(1, 7))
            kind, which = random.choice(kinds), random.random()
            with suppress(psutil.Error, OSError, IndexError):  # it has just gone, or there is none
                folders = self.agent.machines()
                machine = Machine(folders[int(which * len(folders))])
                if not (guest_processes := machine.guest_processes()):
                    continue
                if kind == "whole machine":
                    self.lost_runners.add(machine.kill())
                else:
                    kill(guest_processes[name] for name in kind.split(" and "))
                self.kills[kind] += 1

    async def fill_disk(self):
        def refused():
            return [each for each in self.serve.webhook.deliveries if each.status == 503]

        with self.serve.disk.full():
            # SQLite goes on until it has used up the room that its files already have.
            felt = await eventually(refused)
            running = sum(job.status == "in_progress" for job in self.jobs)
            await asyncio.sleep(FULL_FOR_S)
        freed, waiting = time.monotonic(), list(self.jobs)
        await eventually(lambda: all(job.status != "queued" for job in waiting))
        return [
            Figure("full disk: went unnoticed", not felt, at_most=0),
            Figure("full disk: jobs running as it struck", running),
            Figure("full disk: webhooks answered 503", len(refused())),
            Figure("full disk: from room to every job started", time.monotonic() - freed, "s", 90),
        ]

    async def watch(self, feeding):
        """Sample both ends, once ended records leave memory as fast as they come."""
        await asyncio.wait([feeding], timeout=LINGER_S + 10)
        while not feeding.done():
            for name, end in self.ends.items():
                self.samples[name].append((len(self.jobs), *await sample(end)))
            await asyncio.wait([feeding], timeout=SAMPLE_EVERY_S)

    def outcomes(self):
        runs = Counter(map(int, self.ran.read_text().split()))
        failed = [job for job in self.jobs if job.conclusion not in (None, "success")]
        killed = [job for job in failed if job.runner_name not in self.lost_runners]
        for job in killed:
            print(f"  {job.runner_name} ended its job as {job.conclusion}: {job.log!r}")
        hollow = [n for n, j in enumerate(self.jobs) if j.conclusion == "success" and not runs[n]]
        waits = [job.started_at - job.queued_at for job in self.jobs if job.started_at]
        return [
            Figure("jobs lost with a machine that was killed whole", len(failed) - len(killed)),
            Figure("other jobs that failed", len(killed), at_most=0),
            Figure("jobs stranded", JOBS - len(self.jobs) + self.open_jobs(), at_most=0),
            Figure("jobs that ran twice", sum(n > 1 for n in runs.values()), at_most=0),
            Figure("jobs that succeeded without running", len(hollow), at_most=0),
            Figure("queued to started, median", median(waits), "s"),
            Figure("queued to started, the longest", max(waits), "s"),
        ]

    async def left(self):
        return {
            "processes": len(self.agent.guests()),
            "folders": len(self.agent.machines() + list(self.agent.folder.glob("**/remains/*"))),
            "registrations": len(self.github.runners),
            "live machines": len((await self.serve.get("/api/v1/machines"))["machines"]),
            "open jobs": len((await self.serve.get("/api/v1/jobs"))["jobs"]),
        }

    async def nothing_left(self):
        return not any((await self.left()).values())

    def growth(self):
        """From the median of the first third of the samples to that of the last."""
        for name, samples in self.samples.items():
            if (third := len(samples) // 3) < 5:
                yield Figure(f"{name}: too few jobs to judge growth", 1, at_most=0)
                continue
            (first, *early), (last, *late) = (
                [median(column) for column in zip(*part, strict=True)]
                for part in (samples[:third], samples[-third:])
            )
            yield Figure(f"{name}: growth is measured over", last - first, "jobs")
            for (what, unit, at_most), before, after in zip(GAUGES, early, late, strict=True):
                yield Figure(f"{name}: {what}, from {before:.0f}", after - before, unit, at_most)


async def sample(end):
    probe = end.folder / "probe"
    probe.write_text("")
    end.process.send_signal(signal.SIGUSR1)
    tasks, objects = map(int, (await until(probe.read_text)).split())
    process = psutil.Process(end.process.pid)
    return process.memory_info().rss / 2**20, process.num_fds(), tasks, objects / 1000


async def eventually(condition):
    """Say whether it came true. If not, the figures show what is amiss."""
    with suppress(AssertionError):
        return await until(condition, timeout=TIMEOUT_S, interval=0.25)
    return False
