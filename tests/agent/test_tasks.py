import asyncio

from hostler.agent.tasks import SingleFlight, cancel


async def test_callers_share_one_task_which_outlives_one_that_gives_up():
    flights, began, finish, runs = SingleFlight(), asyncio.Event(), asyncio.Event(), []

    async def work():
        runs.append(None)
        began.set()
        await finish.wait()
        return len(runs)

    first, second = (asyncio.create_task(flights.join("image", work)) for _ in range(2))
    await began.wait()
    await cancel([first])
    finish.set()
    assert await second == 1
    assert await flights.join("image", work) == 2


async def test_closing_cancels_what_still_runs():
    flights = SingleFlight()
    task = flights.start("image", asyncio.Event().wait)
    await flights.close()
    assert task.cancelled()
    assert not flights.running
