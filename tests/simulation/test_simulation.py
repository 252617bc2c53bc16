"""A quick set of seeds, and proof that each of the simulation's checks can fail."""

import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from hostler.coordinator.demand.inbox import Inbox
from hostler.coordinator.runtime.context import Context
from hostler.core.lifecycle import retirement
from hostler.core.model.actions import Register
from hostler.core.model.machines import Status
from hostler.core.scheduler import plan, reuse
from tests.fakes.github import FakeJobs
from tests.simulation import run
from tests.simulation.clouds import Cloud
from tests.simulation.faults import FAULTS
from tests.simulation.github import UnreliableRunners
from tests.simulation.ports import ExpiringLease
from tests.simulation.run import simulate


def test_the_promises_hold_through_every_kind_of_fault():
    outcomes = [simulate(seed) for seed in range(12)]
    assert {outcome.seed: outcome.broken for outcome in outcomes if outcome.broken} == {}
    assert all(outcome.jobs >= 50 and len(outcome.faults) >= 10 for outcome in outcomes)
    assert {name for outcome in outcomes for name in outcome.faults} == set(FAULTS)


def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "5"]
    env = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[:-1] == simulate(5, traced=True).trace


def ending_without_asking(patch):
    patch.setattr(retirement, "can_have_no_job", lambda machine: True)


def ignoring_max(patch):
    real = plan._headroom
    patch.setattr(plan, "_headroom", lambda pool, *rest: real(replace(pool, max=99), *rest))


def passing_a_machine_on_uncleaned(patch):
    real = reuse.ReuseAllocator._from_pool

    def from_pool(self, job):
        for machines in self._claimed.values():
            if machines and machines[-1].status is Status.RUNNING and machines[-1].available:
                return self.actions.append(Register(machines.pop().id, self._need(job), "bug"))
        return real(self, job)

    patch.setattr(reuse.ReuseAllocator, "_from_pool", from_pool)


def owning_every_runner(patch):
    real = Context.machine_id_in
    patch.setattr(Context, "machine_id_in", lambda self, name: real(self, name) or name)


def deaf_to_one_repository(patch):
    real = Inbox.learn

    async def learn(self, *facts):
        await real(self, *(fact for fact in facts if fact.repository.name != "acme/site"))

    patch.setattr(Inbox, "learn", learn)


def never_removing_a_registration(patch):
    async def remove(self, runner):
        return None

    patch.setattr(UnreliableRunners, "remove", remove)


def never_ending_an_instance(patch):
    async def end(self, instance):
        return None

    patch.setattr(Cloud, "end", end)


def never_ending_a_standby(patch):
    real = Cloud.end

    async def end(self, instance):
        if instance.id not in self.stopped:
            await real(self, instance)

    patch.setattr(Cloud, "end", end)


def trusting_an_old_lease(patch):
    async def confirm(self):
        return None

    patch.setattr(ExpiringLease, "confirm", confirm)


def rerunning_the_wrong_job(patch):
    real = FakeJobs.rerun

    async def rerun(self, repository, job_id):
        run = self._github.runs[self._github.jobs[job_id].run_id]
        return await real(
            self, repository, next((j.id for j in run.jobs if j.id != job_id), job_id)
        )

    patch.setattr(FakeJobs, "rerun", rerun)


# These bugs are rare, so the search starts at a seed that has shown them. If a change to the
# coordinator spoils that seed, the test only gets slower.
FIRST_SEED = {ending_without_asking: 7, trusting_an_old_lease: 22, rerunning_the_wrong_job: 2}


@pytest.mark.parametrize(
    ("plant", "fault", "complaint"),
    [
        (ending_without_asking, "silent guest", "busy machine ended"),
        (ignoring_max, "lost webhooks", "limit passed"),
        (passing_a_machine_on_uncleaned, "lost webhooks", "machine in two claims"),
        (owning_every_runner, "failing github", "foreign runner touched"),
        (deaf_to_one_repository, "lost webhooks", "job stranded"),
        (never_removing_a_registration, "lost webhooks", "registration left"),
        (never_ending_an_instance, "boot failures", "instance left"),
        (never_ending_a_standby, "lost webhooks", "standby left"),
        (trusting_an_old_lease, "freeze", "deposed leader acted"),
        (rerunning_the_wrong_job, "vanished machine", "job wrongly re-run"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, fault, complaint):
    """Only the fault that brings the bug out is injected, so that a few seeds are enough."""
    plant(monkeypatch)
    monkeypatch.setattr(run, "FAULTS", {fault: FAULTS[fault]})
    monkeypatch.setattr(run, "RUN_WITHIN_S", 400)
    monkeypatch.setattr(run, "GO_WITHIN_S", 400)
    seeds = sorted(range(30), key=lambda seed: seed != FIRST_SEED.get(plant))
    assert any(simulate(seed).broken.startswith(complaint) for seed in seeds)
