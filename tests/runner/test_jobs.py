"""A machine for each job."""

import pytest

from hostler.demo.github import Always
from tests.runner.sites import LABELS
from tests.support.runners import RUNNER

TRACE_ON = "echo ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1 >.env"


@pytest.mark.parametrize("registration", ["jit", "token"])
async def test_a_job_runs_and_its_log_and_result_reach_github(site, serve, registration):
    await site.start(LABELS + f'registration = "{registration}"')
    job = serve.queue("echo answer $((6 * 7))", "! env | grep ACTIONS_RUNNER_INPUT")
    await site.finish(job)
    await site.nothing_left()
    assert (job.log, job.step_conclusions) == ("answer 42\n", ["success", "success"])
    assert f"Current runner version: '{RUNNER.version}'" in job.uploaded_log
    (machine,) = await serve.machines()
    assert (machine["status"], machine["job_id"]) == ("completed", job.id)


async def test_a_failing_step_fails_the_job_but_not_its_machine(site, serve):
    await site.start()
    job = serve.queue("exit 3", Always("echo tidied"))
    await site.machine("completed")
    await site.nothing_left()
    assert (job.conclusion, job.step_conclusions) == ("failure", ["failure", "success"])


async def test_a_cancelled_job_runs_its_always_steps_and_its_machine_goes(site, serve):
    await site.start()
    job = serve.queue("echo begun; sleep 600", "echo next", Always("echo tidied"))
    await site.until(lambda: "begun" in job.log)
    site.github.cancel_job(job)
    await site.machine("completed")
    await site.nothing_left()
    assert job.conclusion == "cancelled"
    assert job.step_conclusions == ["cancelled", "skipped", "success"]
    assert "Z tidied" in job.uploaded_log


async def test_a_slow_first_renewal_does_not_end_the_job(site, serve):
    site.github.broker.calls.delay("renewjob", RUNNER.scaled(35), times=1)
    await site.start()
    await site.finish(serve.queue())
    await site.nothing_left()
    assert [machine["status"] for machine in await serve.machines()] == ["completed"]


async def test_a_job_outlives_its_listener(site, serve):
    await site.start()
    job = serve.queue("kill -9 $(ps -o ppid= -p $PPID)", "sleep 1; echo carried on")
    await site.finish(job)
    await site.nothing_left()
    assert "Z carried on" in job.uploaded_log


async def test_a_job_runs_with_the_trace_on_and_counts_once(site, serve):
    """The coordinator retires a reused machine whose guest counts more jobs than GitHub names."""
    await site.start("reuse = true", alter=TRACE_ON)
    for run_id in (7, 8):
        await site.finish(serve.queue(labels=[str(run_id)], run_id=run_id))
        await site.machine("idle")
    assert [machine["uses"] for machine in await serve.machines()] == [2]


async def test_a_job_runs_with_a_space_in_the_state_dir(site, serve):
    await site.start(state_dir=".hostler/My CI")
    await site.finish(serve.queue())
    await site.nothing_left()


async def test_a_job_runs_although_its_machine_is_retired_while_acquiring_it(site, serve):
    acquiring = site.github.broker.calls.delay("acquirejob")
    await site.start()
    job = serve.queue()
    await site.until(lambda: acquiring.hits)
    (machine,) = await serve.machines()
    await site.hostler("retire", machine["id"])
    acquiring.end()
    await site.finish(job)
    await site.nothing_left()


async def test_no_step_of_a_public_job_starts_before_the_coordinator_knows(site, serve):
    """The group is opened just after it was read, so only the guest can turn the job away."""
    group = serve.github.add_runner_group("acme", "ci")
    serve.github.add_repository("acme/site", public=True)
    await site.start(LABELS + 'runner_group = "ci"\nwarm = 1')
    await site.until(lambda: [each for each in serve.github.runners if each.online])
    serve.webhook.drop = lambda _: True
    group.allows_public = True
    job = serve.github.queue_job("acme/site", ["linux"], ["echo ran", Always("echo ran")])
    await site.until(lambda: job.status == "completed")
    assert (job.conclusion, job.log.count("ran\n")) == ("failure", 0)
    assert "serves no public repository" in job.uploaded_log
