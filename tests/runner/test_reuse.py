"""A machine that runs one job after another."""

import pytest

from hostler.demo.github import Always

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


@pytest.mark.parametrize("hook_from", ["env", ".env"])
async def test_no_step_of_another_runs_job_starts_on_a_used_machine(site, serve, hook_from):
    """Nothing tells the coordinator of the intruder, so only the guest can turn it away."""
    setting = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
    own = site.share("own.sh", 'echo own hook >>"$GITHUB_WORKSPACE/left"')
    keys, alter = f'env = {{ {setting} = "{own}" }}\n', "true"
    if hook_from == ".env":
        keys, alter = "", f"echo {setting}={own} >>.env"
    await site.start(POOL.format("jit") + keys, alter=alter)
    await site.finish(queue(serve, "echo treasure >left"))
    await site.finish(second := queue(serve, "cat left"))
    assert ("own hook" in second.log, "treasure" in second.log) == (True, True)

    serve.github.queue_job("acme/api", ["7"], run_id=7, held=True)
    await site.until(lambda: [each for each in serve.github.runners if each.online])
    intruder = serve.github.queue_job("acme/api", ["7"], ["cat left", Always("cat left")], run_id=8)
    await site.until(lambda: intruder.status == "completed")
    assert (intruder.conclusion, "treasure" in intruder.log) == ("failure", False)
    assert "claimed by run 7" in intruder.uploaded_log
    await site.machine("retired")
