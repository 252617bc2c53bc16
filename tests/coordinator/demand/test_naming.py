"""The file's names stand for ids, whatever GitHub calls those later."""

import asyncio

import pytest
from msgspec.structs import replace

from hostler.core.model.names import Binding
from tests.fakes.world import World, pool
from tests.support.virtual import virtual_time


def following(*pools):
    world = World(*pools)
    world.follows_names = True
    return world


def rename(github):
    return github.rename_repository("acme/api", "acme/core").name


def transfer(github):
    return github.rename_repository("acme/api", "other/api").name


def rename_owner(github):
    github.rename_account("acme", "Acme-Corp")
    return "Acme-Corp/api"


CASES = [
    ({"scopes": ("acme/api",)}, rename),
    ({"scopes": ("acme/api",)}, transfer),
    ({"scopes": ("acme/api",)}, rename_owner),
    ({}, rename_owner),
    ({"repositories": ("acme/api",)}, rename),
    ({"repositories": ("acme/api",)}, rename_owner),
    ({"repositories": ("acme/a*",)}, rename_owner),
]


@pytest.mark.parametrize("while_stopped", [False, True])
@pytest.mark.parametrize("webhooks", [True, False])
@pytest.mark.parametrize(("keys", "move"), CASES)
@virtual_time
async def test_jobs_follow_a_move_and_the_old_names_taker_gets_nothing(
    keys, move, webhooks, while_stopped
):
    async with following(pool(**keys)) as world:
        if not webhooks:
            world.delays = lambda action, job: []
        await world.finish(world.queue())
        await world.all_gone()
        if while_stopped:
            await world.crash()
        name = move(world.github)
        world.github.add_repository("acme/api")
        strangers = world.queue()
        if while_stopped:
            await world.start()
        await asyncio.sleep(300)
        assert not world.provider.instances

        world.github.cancel_job(strangers)
        await world.finish(world.queue(repository=name))
        await world.all_gone()
        told = " ".join(world.coordinator.naming.problems())
        assert f"Write {name} in the file" in told or "Write Acme-Corp in the file" in told


@virtual_time
async def test_a_spare_from_before_the_rename_is_removed_once_the_file_has_the_new_name():
    async with following(pool(scopes=("acme/api",), warm=1)) as world:
        await world.until(lambda: world.listening)
        rename(world.github)
        world.github.add_repository("acme/api")
        await world.crash()
        await world.start(pool(scopes=("acme/core",)))
        await world.all_gone()
        await asyncio.sleep(300)

        bindings = [each for each in world.disk.records.values() if isinstance(each, Binding)]
        assert [each.name for each in bindings if each.ended_at is None] == ["acme/core"]
        assert not world.coordinator.naming.problems()


@virtual_time
async def test_a_pattern_serves_an_owners_new_repository_under_a_name_that_is_bound():
    listed = pool("listed", repositories=("acme/api",))
    async with following(listed, pool("any", ("linux", "big"), repositories=("acme/*",))) as world:
        await asyncio.sleep(5)
        rename(world.github)
        world.github.add_repository("acme/api")
        await world.finish(world.queue())
        await world.all_gone()
        assert [machine.pool for machine in world.ended] == ["any"]


@virtual_time
async def test_a_repository_that_was_made_again_is_served_once_the_file_gives_its_id():
    async with following(pool(scopes=("acme/api",))) as world:
        await asyncio.sleep(5)
        world.github.delete_repository("acme/api")
        again = world.github.add_repository("acme/api")
        job = world.queue()
        await asyncio.sleep(300)
        assert (job.status, len(world.provider.instances)) == ("queued", 0)
        assert "stands for the one that had it before" in await world.explain(job)
        (problem,) = world.coordinator.naming.problems()
        assert f'ids = {{ "acme/api" = "{again.id}" }}' in problem

        await world.crash()
        github = replace(world.config.github, ids=(("acme/api", again.id),))
        world.config = replace(world.config, github=github)
        await world.start()
        await world.finish(job)
        assert not world.coordinator.naming.problems()


@pytest.mark.parametrize(("repository", "machines"), [("acme/core", 1), ("acme/api", 2)])
@virtual_time
async def test_a_used_machine_stays_with_its_repository_and_not_with_the_name(repository, machines):
    async with following(pool("warm", reuse=True, max=1)) as world:
        await world.finish(world.queue(10, ["7"], run_id=7))
        rename(world.github)
        world.github.add_repository("acme/api")
        await world.finish(world.queue(10, ["8"], repository, run_id=8))
        assert len(world.provider.made) == machines
