"""The jobs of one seed: workflow runs, each of one or two stages of parallel jobs."""

import asyncio
from collections import defaultdict
from random import Random

from tests.simulation.processes import outside

JOBS = 30
_WIDEST = {"linux": 8, "claim": 3, "mac": 2, "set": 4}


class Workload:
    def __init__(self, simulation, within_s):
        self.jobs = []
        self.doomed, self.cancelled = [], []  # jobs that were not meant to succeed
        self.dead = []  # Jobs that GitHub will call queued for good.
        self.held_until = 0
        self._ends = defaultdict(asyncio.Event)  # By job.
        self._github = simulation.github
        self._repositories = simulation.repositories
        self._github.on_job.append(self._note)
        random, count, self.runs = simulation.random, 0, []
        self._kinds = kinds = ["linux"] * 5 + ["claim"] * 4 + ["mac"]
        kinds += ["set"] * 3 * ("set" in simulation.operator.pools)
        while count < JOBS:
            kind = random.choice(kinds)
            stages = [random.randint(1, _WIDEST[kind]) for _ in range(random.randint(1, 2))]
            run = self._run(1000 + len(self.runs), kind, stages, within_s, Random(random.random()))
            self.runs.append(outside(run))
            count += sum(stages)

    async def _run(self, run_id, kind, stages, within_s, random):
        await asyncio.sleep(random.uniform(0, within_s))
        api, site, app = self._repositories
        repository = random.choice([api, api, site] + [app] * (kind != "set"))
        labels = [str(run_id) if kind == "claim" else kind]
        for stage, width in enumerate(stages, start=1):
            jobs = [self._queue(repository, labels, run_id, random) for _ in range(width)]
            self._github.runs[run_id].unfinished = stage < len(stages)
            for job in jobs:
                await self._ends[job].wait()
            await asyncio.sleep(random.uniform(0, 2))

    def _queue(self, repository, labels, run_id, random):
        github, twist = self._github, random.random()
        seconds = random.choice([0.3, 2, 3, 5, 10, 60]) * random.uniform(0.5, 1)
        gated, held = twist < 0.04, 0.04 <= twist < 0.08
        job = github.queue_job(
            repository.name,
            labels,
            [str(seconds)],
            f"job {len(self.jobs)}",
            run_id,
            environment="x" * gated,
            held=held,
        )
        self.jobs.append(job)
        if twist < 0.12:
            turn = github.approve_job if gated else github.release_job if held else self.cancel
            asyncio.get_running_loop().call_later(random.uniform(0, 60), turn, job)
        return job

    def cancel(self, job):
        self.cancelled.append(job)
        self._github.cancel_job(job)

    def pool_of(self, job):
        return "reused" if job.labels[0].isdecimal() else job.labels[0]

    def queue_held(self, random):
        """Queue a job, in a run of its own, that no runner is given."""
        run_id, kind = 2000 + len(self.jobs), random.choice(self._kinds)
        labels, name = [str(run_id) if kind == "claim" else kind], self._repositories[0].name
        self.jobs.append(self._github.queue_job(name, labels, ["2"], "held", run_id, held=True))
        return self.jobs[-1]

    def _note(self, action, job):
        if action == "completed":
            self._ends[job].set()
        if job.attempt > 1 and job not in self.jobs:
            self.jobs.append(job)
