"""Jobs that go wrong: each ends its machine, and says why."""

import pytest

from hostler.demo.github import Always
from tests.runner.sites import LABELS
from tests.support.runners import RUNNER
from tests.support.waiting import until

pytestmark = pytest.mark.system

KILL_LISTENER = "kill -9 $(ps -o ppid= -p $PPID)"


@pytest.mark.parametrize("first_step", ["true", KILL_LISTENER], ids=["listener", "no listener"])
async def test_a_job_past_its_timeout_gets_its_result_and_log_to_github(site, serve, first_step):
    limit = "15s" if RUNNER.is_real else "5s"
    await site.start(LABELS + f'job_timeout = "{limit}"')
    job = serve.queue(first_step, "echo begun; sleep 600")
    await site.machine("timeout")
    await site.nothing_left()
    assert (job.conclusion, job.step_conclusions) == ("failure", ["success", "cancelled"])
    assert "Z begun" in job.uploaded_log
    assert "job_timeout" in job.uploaded_log + await site.hostler("explain", job.id)


async def test_a_killed_worker_fails_its_machine_with_the_tail_of_its_trace(site, serve):
    await site.start()
    job = serve.queue("kill -9 $PPID")
    machine = await site.machine("failed")
    await site.nothing_left()
    assert job.conclusion == "failure"
    assert "Runner.Worker was killed by signal 9" in machine["reason"]
    assert "Code: 137" in machine["log"]


async def test_a_worker_that_cannot_start_fails_its_machine_and_backs_the_pool_off(site, serve):
    await site.start(alter="chmod a-x bin/Runner.Worker")
    serve.queue()
    machine = await site.machine("failed")
    assert "Runner.Worker could not start" in machine["reason"]
    assert "Runner.Worker" in machine["log"]
    assert (await serve.get("/api/v1/status"))["pools"][0]["backing_off"]


@pytest.mark.timeout(300)  # It takes over a minute, on any runner.
async def test_a_machine_ends_although_its_worker_outlasts_the_job_that_github_closed(site, serve):
    await site.start()
    job = serve.queue(Always("echo begun; sleep 600"))
    await site.until(lambda: "begun" in job.log)
    site.github.finish_job(job, "cancelled")
    await until(lambda: serve.machines("failed"), timeout=240, interval=0.5)
    machine = await site.machine("failed")
    await site.nothing_left()
    assert "after GitHub closed its job" in machine["reason"]
