"""A driver and a provider that Hostler has never heard of, each added with one registry line."""

import json
import os
import tomllib
from pathlib import Path

import pytest

from tests.support.serve import ON_DEMAND
from tests.support.waiting import until

pytestmark = pytest.mark.system

BARE = '[agent]\ndriver = "bare"\nimage = "runner"\n'
SHED = ON_DEMAND + 'shed = { image = "runner", hourly_price = 6 }\n'


@pytest.fixture
def serve(serve):
    serve.forks, serve.module = False, "tests.back_ends.with_examples"
    serve.env["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).parents[2]}"
    return serve


async def run_a_job(serve):
    """Return its machine, once nothing is left of that."""
    await serve.start()
    job = serve.queue("echo $((6 * 7)) in $PWD")
    await serve.finish(job)
    await serve.all_gone()
    assert f"42 in {serve.folder}" in "".join(job.log)
    (machine,) = await until(serve.machines)
    return machine


async def diagnose(serve, check):
    _, out, _ = await serve.cli("doctor", "--json")
    found = (each for each in json.loads(out)["checks"] if each["check"] == check)
    return [(each["outcome"], each["message"]) for each in found]


async def test_a_job_runs_through_the_driver(serve):
    serve.configure(ON_DEMAND, BARE)
    assert (await run_a_job(serve))["status"] == "completed"
    assert [agent["driver"] for agent in (await serve.get("/api/v1/status"))["agents"]] == ["bare"]
    assert await diagnose(serve, "shell") == [("ok", "bash is there.")]


async def test_a_job_runs_through_the_provider(serve):
    serve.configure(SHED, slots=0)
    machine = await run_a_job(serve)
    assert (machine["provider"], machine["status"]) == ("shed", "completed")
    assert await diagnose(serve, "shed") == [("ok", "It has a runner.")]


async def test_check_applies_their_keys_and_capabilities(serve):
    serve.configure(ON_DEMAND + "docker = true\n", BARE)
    code, out, err = await serve.cli("check")
    assert (code, "agent, which has no Docker" in " ".join((out + err).split())) == (0, True)

    serve.configure(ON_DEMAND + 'shed = { image = "runner", stals = 1 }\n', BARE + "bare.shel = 1")
    code, _, err = await serve.cli("check")
    assert code
    assert "did you mean stalls?" in err
    assert "did you mean shell?" in err


async def test_doctor_fails_on_what_their_checks_find(serve):
    tables = SHED.replace('"runner"', '"."'), BARE + 'bare.shell = "no-such-shell"'
    serve.configure(*tables, github={"webhook_secret": None})
    code, out, _ = await serve.cli("doctor", "--json")
    failed = {each["message"] for each in json.loads(out)["checks"] if each["outcome"] == "failure"}
    assert (code, failed) == (1, {"Install no-such-shell.", "Unpack a runner there."})


async def test_init_asks_their_questions(serve):
    async def written(*words):
        usual = "--scope", "acme", "--token-env", "GH_TOKEN", "--no-input", "--force"
        code, _, err = await serve.cli("init", *usual, "--machines", *words)
        assert code == 0, err
        return tomllib.loads(serve.config.read_text())

    file = await written("bare", "--bare-shell", "/bin/bash")
    assert file["agent"] == {"driver": "bare", "bare": {"shell": "/bin/bash"}}
    file = await written("shed", "--shed-image", str(serve.folder / "runner"))
    assert file["pools"][0]["shed"] == {"image": str(serve.folder / "runner")}
