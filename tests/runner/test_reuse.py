"""A machine that runs one job after another."""

import pytest

pytestmark = pytest.mark.system

POOL = 'reuse = true\nregistration = "{}"\n'
each_registration = pytest.mark.parametrize("registration", ["jit", "token"])


def queue(serve, step):
    job = serve.queue(step, labels=["7"], run_id=7)
    serve.github.runs[7].unfinished = True
    return job


@each_registration
async def test_a_runs_jobs_share_a_machine_but_not_a_registration(site, serve, registration):
    await site.start(POOL.format(registration))
    first = queue(serve, "touch built")
    await site.finish(first)
    second = queue(serve, "test -e built")
    serve.github.runs[7].unfinished = False
    await site.finish(second)
    await site.machine("idle")
    assert len(await serve.machines()) == 1
    assert first.runner is not second.runner
    assert (first.runner.ephemeral, second.runner.ephemeral) == (True, True)


@each_registration
@pytest.mark.parametrize("how", ["retire", "pause"])
async def test_no_job_is_lost_when_a_busy_machine_is_told_to_go(site, serve, registration, how):
    """A listener that is stopped after it has acquired a job, but before it says so, loses it."""
    site.github.broker.calls.delay("acquirejob", 0.3)
    await site.start(POOL.format(registration) + "max = 1")
    go, wait = site.gate()
    running = queue(serve, wait)
    await site.until(lambda: "waiting" in running.log)
    waiting, (machine,) = queue(serve, "true"), await serve.machines()
    await serve.webhook.settled()

    await site.hostler(how, machine["id"] if how == "retire" else "ci")
    go()
    await site.finish(running)
    await site.machine("retired")
    if how == "pause":
        await site.hostler("resume", "ci")
    await site.finish(waiting)
