"""A fork's code gets no machine that has run another's job. All sleeps are on virtual time."""

import asyncio

import pytest

from hostler.core.model.errors import Unavailable
from tests.coordinator.machines.test_reuse import all_idle, queue
from tests.fakes.github import FakeJobs
from tests.fakes.world import World, pool
from tests.support.virtual import virtual_time


def from_fork(world, run_id, **options):
    job = queue(world, run_id, **options)
    world.github.runs[run_id].head = world.github.add_repository("someone/api")
    return job


async def use_a_machine(world, **options):
    job = queue(world, 7, **options)
    await world.until(lambda: job.started_at)
    guest = world.guest_of(job)
    await world.finish(job)
    return guest


@pytest.mark.parametrize("readable", [True, False])
@virtual_time
async def test_a_private_repositorys_fork_gets_an_unused_machine(monkeypatch, readable):
    async def fail(*_):
        raise Unavailable("GitHub said 502")

    async with World(pool(reuse=True)) as world:
        used = await use_a_machine(world)
        await all_idle(world)
        if not readable:
            monkeypatch.setattr(FakeJobs, "read_run", fail)
        await world.finish(forked := from_fork(world, 8))
        assert forked not in used.history


@virtual_time
async def test_between_a_runs_jobs_its_machine_has_no_runner_for_a_fork_to_name():
    async with World(pool(reuse=True)) as world:
        used = await use_a_machine(world, more=True)
        await asyncio.sleep(30)
        forked = from_fork(world, 8, label="7")
        await asyncio.sleep(30)
        assert forked.status == "queued"
        world.github.cancel_job(forked)
        await asyncio.sleep(1)
        await world.finish(second := queue(world, 7))
        assert used.history[1] is second


@pytest.mark.parametrize("labels", [["7"], []])
@pytest.mark.parametrize("same_claim", [True, False])
@pytest.mark.parametrize("seed", range(3))
@virtual_time
async def test_a_fork_that_lies_in_wait_for_a_label_gets_no_used_machine(labels, same_claim, seed):
    async with World(pool(reuse=True), seed=seed) as world:
        used = await use_a_machine(world, more=same_claim)
        forked = world.queue(labels=labels, run_id=8)
        world.github.runs[8].head = world.github.add_repository("someone/api")
        await asyncio.sleep(10)
        await world.finish(queue(world, 7))
        assert forked not in used.history


@virtual_time
async def test_a_used_machines_runner_leaves_when_its_job_is_cancelled():
    async with World(pool(reuse=True)) as world:
        await use_a_machine(world, more=True)
        held = queue(world, 7, more=True, held=True)
        await world.until(lambda: world.listening, within=10)
        world.github.cancel_job(held)
        await world.until(lambda: not world.github.runners, within=5)


@pytest.mark.parametrize("names", [("acme/api", "acme/lib"), ("acme/lib", "acme/api")])
@virtual_time
async def test_no_machine_passes_between_a_public_repository_and_a_private_one(names):
    world = World(pool(reuse=True, reuse_across_repositories=True, allow_public=True))
    world.github.add_repository("acme/lib", public=True)
    world.github.groups["acme"][0].allows_public = True
    async with world:
        used = await use_a_machine(world, repository=names[0])
        await all_idle(world)
        await world.finish(later := queue(world, 8, repository=names[1]))
        assert later not in used.history
