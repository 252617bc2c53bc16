import asyncio

from click.testing import CliRunner

from hostler.cli import main
from tests.support.serve import ON_DEMAND
from tests.support.waiting import until

AUTO = ON_DEMAND + 'warm = "auto"\ntarget_wait = "{}"\n'


async def test_a_reload_keeps_what_was_learned_and_commands_show_it(serve, running):
    async def forecast():
        return (await serve.get("/api/v1/status"))["pools"][0]["forecast"]

    async def output(*words):
        command = [*words, "--config", str(serve.config)]
        return (await asyncio.to_thread(CliRunner().invoke, main, command, env=serve.env)).output

    async def seen():
        return (await forecast())["jobs_a_burst"] == 1

    async def retargeted():
        return "for a mean wait of 7s" in (await forecast())["explanation"]

    async with running(AUTO.format("5s")) as it:
        job = serve.queue()
        await until(seen)
        serve.configure(AUTO.format("7s"), slots=0)
        await it.reload()
        await until(retargeted)
        assert await seen()
        assert "The forecast asks for 0 spares" in await output("status")
        assert "now: The forecast asks for 0 spares" in await output("explain", str(job.id))
