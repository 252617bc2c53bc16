import asyncio

from click.testing import CliRunner

from hostler.cli import main
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until

ALWAYS = '[[label_mappings.schedules]]\ndays = "mon-sun"\ntime_zone = "{}"\nmax = 3\n'


async def test_a_reload_picks_up_a_schedule_and_status_shows_it(serve, running):
    async def sized():
        (pool,) = (await serve.get("/api/v1/status"))["pools"]
        shown = {"when": "mon-sun 00:00-24:00 Asia/Kolkata", "until": None}
        return (pool["max"], pool["schedule"]) == (3, shown)

    async with running(ON_DEMAND + ALWAYS.format("UTC")) as it:
        serve.configure(ON_DEMAND + ALWAYS.format("Asia/Kolkata"), slots=0)
        await it.reload()
        await until(sized)
        command = ["status", "--config", str(serve.config)]
        result = await asyncio.to_thread(CliRunner().invoke, main, command, env=serve.env)
        assert "is sized by its schedule for mon-sun 00:00-24:00 Asia/Kolkata" in result.output
