import math
import signal

import pytest

from hostler.demo.github import Always
from hostler.demo.runner import install
from tests.demo.runner.host import AS_ROOT, has_ended
from tests.support.runners import RUNNER
from tests.support.waiting import until

TIDY = Always("echo tidied")
SHUTDOWN = "The runner has received a shutdown signal."


async def test_a_cancellation_signals_only_the_shell_and_then_always_steps_run(gh, host):
    listener = await host.listen()
    go = host.folder / "go"
    wait = Always(f"echo tidied; until [ -e '{go}' ]; do sleep 0.05; done")
    job, child = await host.blocked_job("echo next step", wait)
    shell = child.parent()
    gh.cancel_job(job)
    await until(lambda: "tidied" in job.log)
    assert (has_ended(shell), has_ended(child)) == (True, False)
    go.touch()
    assert await listener.exit(15) == 0
    assert job.conclusion == "cancelled"
    assert job.step_conclusions == ["cancelled", "skipped", "success"]
    assert job.log.endswith("##[error]The operation was canceled.\ntidied\n")
    assert "completed with result: Canceled" in listener.out
    assert "Job cancellation request" in host.diagnostics("Runner")
    assert has_ended(child)


async def test_a_cancelled_shell_gets_sigint_then_sigterm_then_sigkill(gh, host):
    if not RUNNER.is_real:
        install(host.root, time_scale=0.25)  # A busy machine must have time to run each trap.
    traps = "trap 'echo INT' INT; trap 'echo TERM' TERM; echo ready"
    job = host.queue(f"{traps}; while :; do sleep 0.01 & wait $! || true; done")
    listener = await host.listen()
    await until(lambda: "ready" in job.log)
    gh.cancel_job(job)
    await listener.exit(15)
    assert (job.log.split()[:3], job.conclusion) == (["ready", "INT", "TERM"], "cancelled")


async def test_a_cancellation_that_is_never_delivered_leaves_the_job_running(gh, host):
    gh.broker.delivers_cancellations, gh.broker.poll_s = False, 0.1
    listener = await host.listen()
    job, child = await host.blocked_job("echo next step")
    gh.cancel_job(job)
    polls = gh.broker.calls.count("message")
    await until(lambda: gh.broker.calls.count("message") > polls + 1)
    child.kill()
    await listener.exit()
    assert job.step_conclusions == ["success", "success"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_to_a_busy_listener_skips_always_steps_and_fails_the_job(host, number):
    listener = await host.listen()
    job, child = await host.blocked_job(TIDY)
    listener.popen.send_signal(number)
    await listener.exit(15)
    assert (job.conclusion, job.step_conclusions) == ("failure", ["cancelled", "skipped"])
    assert SHUTDOWN in job.uploaded_log
    assert "completed with result: Canceled" in listener.out
    assert has_ended(child)


async def test_the_worker_ignores_sigint(host):
    listener = await host.listen()
    job, child = await host.blocked_job("echo next step")
    listener.workers()[0].send_signal(signal.SIGINT)
    child.kill()
    await listener.exit()
    assert job.step_conclusions == ["success", "success"]


async def test_on_sigterm_the_worker_fails_its_job_and_reports_even_with_no_listener(host):
    listener = await host.listen()
    job, _ = await host.blocked_job(TIDY)
    (worker,) = listener.workers()
    listener.popen.kill()
    worker.terminate()
    await until(lambda: has_ended(worker))
    assert (job.conclusion, job.step_conclusions) == ("failure", ["cancelled", "skipped"])
    assert SHUTDOWN in job.uploaded_log


@pytest.mark.parametrize(
    ("notice_s", "result"),
    [(0, "Canceled"), (math.inf, "Abandoned")],
)
async def test_a_job_that_github_closes_is_stopped_at_the_next_poll_or_renewal(
    gh, host, notice_s, result
):
    gh.broker.removal_notice_s = notice_s
    listener = await host.listen()
    job, child = await host.blocked_job()
    gh.finish_job(job, "cancelled")
    assert await listener.exit(75) == 0
    assert f"completed with result: {result}" in listener.out
    assert has_ended(child)


@pytest.mark.parametrize(("number", "closes"), [(signal.SIGINT, 1), (signal.SIGKILL, 0)])
async def test_only_a_listener_that_is_asked_to_stop_closes_its_session(gh, host, number, closes):
    polling = gh.broker.calls.delay("message", 0, times=1)
    listener = await (await host.listen()).listening()
    await until(lambda: not polling.times)
    listener.popen.send_signal(number)
    await listener.exit()
    await until(lambda: not gh.runners[0].online)
    assert gh.broker.calls.count("end-session") == closes


async def test_run_sh_passes_on_a_signal_in_trap_mode(gh, host):
    env = {"RUNNER_MANUALLY_TRAP_SIG": "1", **AS_ROOT}
    script = await host.start("run.sh", "--jitconfig", await host.jit(), **env).listening()
    script.popen.terminate()
    await script.exit()
    await until(lambda: gh.broker.calls.count("end-session"))
