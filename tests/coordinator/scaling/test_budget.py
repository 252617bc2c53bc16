"""`daily_budget`, on virtual time. A price of 3,600 an hour makes a second cost 1."""

import asyncio

import pytest

from hostler.core.model.pools import Price
from hostler.core.model.schedules import DAY_S
from tests.fakes.fleet import Fleet
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time

PAID = (Price("agents", 3600),)
SPENT = "pool linux has spent its daily_budget of 200 for today (UTC)"


def budget(world):
    return world.views.pools()[0].budget


def providers(world):
    return sorted(machine.provider for machine in world.views.live_machines())


@pytest.mark.parametrize("spares", [{"warm": 1}, {"min": 1, "max": 1}])
@virtual_time
async def test_spares_stop_first_then_launches_and_never_a_running_job(spares):
    async with World(pool(prices=PAID, daily_budget=200, **spares), reconcile_s=600) as world:
        began = clock()
        await world.until(lambda: world.ended)
        assert clock() - began == pytest.approx(160, abs=5)
        assert "has spent over 80% of its daily_budget" in str(world.ended[0].reason)
        assert (budget(world).stops, providers(world)) == ("spares", [])

        running = world.queue(100)
        await world.until(lambda: budget(world).stops == "launches")
        assert running.status == "in_progress"
        waiting = world.queue()
        await world.finish(running)
        await asyncio.sleep(30)
        assert (waiting.status, providers(world)) == ("queued", [])
        assert await world.explain(waiting) == f"It is waiting because {SPENT}."
        assert world.views.pools()[0].obstacle == SPENT


@virtual_time
async def test_it_survives_a_restart_and_lifts_at_midnight_with_no_event():
    asyncio.get_running_loop().skip(DAY_S - clock() % DAY_S - 400)
    midnight, quiet = clock() + 400, dict.fromkeys(["reconcile_s", "poll_s", "sweep_s"], 3600)
    async with World(pool(prices=PAID, daily_budget=200), **quiet) as world:
        await world.finish(world.queue(200))
        await world.all_gone()
        spent, waiting = budget(world).spent, world.queue(10)
        await asyncio.sleep(5)
        await world.crash()
        await world.start()
        assert budget(world).spent == pytest.approx(spent, abs=2)
        await world.until(lambda: providers(world))
        assert clock() == pytest.approx(midnight, abs=1)
        await world.finish(waiting)
        assert budget(world).spent < 40


@virtual_time
async def test_a_machine_that_runs_past_midnight_is_split_between_the_days():
    asyncio.get_running_loop().skip(DAY_S - clock() % DAY_S - 100)
    async with World(pool(prices=PAID, daily_budget=1000)) as world:
        await world.finish(world.queue(130))
        await world.all_gone()
        await asyncio.sleep(2)
        today = pytest.approx(world.ended[0].ended_at % DAY_S)
        assert budget(world).spent == today
        await world.crash()
        await world.start()
        assert budget(world).spent == today


@pytest.mark.parametrize("order", [("agents", "ec2"), ("ec2", "agents")])
@virtual_time
async def test_a_free_provider_keeps_its_spares_and_its_jobs(tmp_path, order):
    prices = (Price("agents", 0), Price("ec2", 3600))
    both = pool(providers=order, prices=prices, daily_budget=200, warm=2)
    async with Fleet(tmp_path, both, slots={"a": 1}) as world:
        await world.until(lambda: budget(world).stops == "spares")
        await asyncio.sleep(60)
        assert providers(world) == ["agents"]
        assert len(world.ended) == (1 if order[0] == "agents" else 2)

        await world.finish(world.queue(60), world.queue(60))
        await world.until(lambda: providers(world) == ["agents"] and world.listening)
        assert budget(world).stops == "launches"
        first, second = world.queue(20), world.queue(20)
        await asyncio.sleep(15)
        assert providers(world) == ["agents"]
        assert SPENT in await world.explain(second)
        await world.finish(first, second)

        await world.coordinator.control.pause("linux")
        await world.until(lambda: not providers(world), within=60)


@virtual_time
async def test_jobs_spill_from_a_spent_pool_to_the_next():
    pools = pool(prices=PAID, daily_budget=30), pool("large", labels=("linux", "large"))
    async with World(*pools) as world:
        await world.finish(world.queue(20))
        await world.finish(world.queue(20))
        await world.all_gone()
        assert [machine.pool for machine in world.ended] == ["linux", "large"]


@virtual_time
async def test_a_machine_that_is_yet_to_be_missed_after_an_outage_closes_no_pool():
    await asyncio.sleep(DAY_S - clock() % DAY_S)
    async with World(pool(prices=PAID, daily_budget=1000)) as world:
        world.provider.hidden.add("another")  # Its listings then lag, as a cloud's do.
        job = world.queue(100)
        await world.until(lambda: job.started_at)
        await asyncio.sleep(5)
        await world.crash()
        await asyncio.sleep(8 * 3600)
        await world.start()
        await world.until(lambda: budget(world).stops or world.ended)
        assert budget(world).stops is None
        assert budget(world).spent < 200
