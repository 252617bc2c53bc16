import os
import re

import psutil
import pytest

from hostler.demo.github import Always
from tests.demo.runner.host import LISTENER, has_ended
from tests.support.runners import RUNNER, stand_in_only
from tests.support.waiting import until


async def test_a_jit_runner_runs_one_job_and_leaves_no_credentials(gh, host):
    listener = await (await host.listen()).listening()
    assert gh.runners[0].online
    job = host.queue("echo $RUNNER_NAME $GITHUB_REPOSITORY √", "pwd >&2", "! env | grep JITCONFIG")
    assert await listener.exit() == 0
    assert (job.conclusion, job.log) == ("success", f"r acme/api √\n{host.root}/_work/api/api\n")
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\dZ: ", "> ", listener.out).split("\n") == [
        "",
        "√ Connected to GitHub",
        "",
        f"Current runner version: '{RUNNER.version}'",
        "> Listening for Jobs",
        "> Running job: build",
        "> Job build completed with result: Succeeded",
        "√ Removed .credentials",
        "√ Removed .runner",
        "",
    ]
    assert (listener.err, gh.runners, list(host.root.glob(".*"))) == ("", [], [])


async def test_the_trace_tells_the_story_of_a_job(host):
    host.queue("true")
    await (await host.listen()).exit()
    story = (
        r"INFO JobDispatcher\] Job request \d+ for plan \S+ job \S+ received\.",
        r"INFO JobDispatcher\] Worker finished for job \S+\. Code: 100",
        r"INFO JobDispatcher\] finish job request for job \S+ with result: Succeeded",
        r"INFO JobDispatcher\] Fire signal for one time used runner\.",
    )
    assert re.search(".*".join(story), host.diagnostics("Runner"), re.DOTALL)
    assert "Job completed." in host.diagnostics("Worker")


async def test_on_request_it_notes_an_offer_before_acquiring_it_and_the_workers_start(gh, host):
    def noted(program):
        text = (host.folder / "perf" / f"{program}.perf").read_text()
        return set(re.findall(r"^(\w+):\d{4}-\S+Z$", text, re.MULTILINE))

    acquiring, _ = gh.broker.calls.delay("acquirejob"), host.queue("true")
    listener = await host.listen(RUNNER_PERFLOG=str(host.folder / "perf"))
    await until(lambda: acquiring.hits)
    assert "MessageReceived_RunnerJobRequest" in noted("Runner")
    acquiring.end()
    await listener.exit()
    assert "StartingWorkerProcess" in noted("Runner")
    assert {"WorkerProcessStarted", "WorkerJobMessageReceived_0"} <= noted("Worker")


async def test_a_failing_step_skips_all_but_always_steps_and_the_listener_exits_0(host):
    job = host.queue("exit 3", "echo skipped", Always("echo tidied"))
    listener = host.start(LISTENER, "run", "--jitconfig", await host.jit())
    assert await listener.exit() == 0
    assert (job.conclusion, job.step_conclusions) == ("failure", ["failure", "skipped", "success"])
    assert job.log == "##[error]Process completed with exit code 3.\ntidied\n"
    assert job.annotations == ["Process completed with exit code 3."]
    assert re.search(r"^\S+Z tidied$", job.uploaded_log, re.MULTILINE)
    assert "completed with result: Failed" in listener.out


@pytest.mark.parametrize(("code", "conclusion"), [(0, "success"), (1, "failure")])
async def test_hooks_surround_the_steps_and_can_fail_the_job(host, code, conclusion):
    started, completed = host.folder / "started.sh", host.folder / "completed.sh"
    started.write_text(f"echo mark $GITHUB_RUN_ID; exit {code}")
    completed.write_text("echo mark after")
    (host.root / ".env").write_text(f"ACTIONS_RUNNER_HOOK_JOB_COMPLETED={completed}\n")
    job = host.queue("echo mark step")
    await (await host.listen(ACTIONS_RUNNER_HOOK_JOB_STARTED=str(started))).exit()
    marks = [str(job.run_id), *(["step"] if code == 0 else []), "after"]
    assert (re.findall(r"Z mark (\w+)", job.uploaded_log), job.conclusion) == (marks, conclusion)


async def test_a_job_is_the_runners_before_its_line_and_its_worker_awaits_the_first_renewal(
    gh, host
):
    acquiring, renewing = gh.broker.calls.delay("acquirejob"), gh.broker.calls.delay("renewjob")
    job = host.queue("true")
    listener = await host.listen()
    await until(lambda: acquiring.hits)
    assert (job.status, "Running job" in listener.out) == ("in_progress", False)
    acquiring.end()
    await until(lambda: renewing.hits)
    assert ("Running job" in listener.out, listener.workers()) == (True, [])
    renewing.end()
    assert (await listener.exit(), job.conclusion) == (0, "success")


async def test_a_first_renewal_that_fails_is_tried_again_before_the_worker_starts(gh, host):
    failing = gh.broker.calls.fail("renewjob", 400)
    job = host.queue("true")
    listener = await host.listen()
    await until(lambda: failing.hits >= 2)
    assert ("Running job" in listener.out, listener.workers()) == (True, [])
    failing.end()
    assert (await listener.exit(20), job.conclusion) == (0, "success")


async def test_a_job_that_is_closed_before_its_first_renewal_gets_no_worker(gh, host):
    acquiring, job = gh.broker.calls.delay("acquirejob"), host.queue("true")
    listener = await host.listen()
    await until(lambda: acquiring.hits)
    gh.finish_job(job, "cancelled")
    acquiring.end()
    assert await listener.exit() == 0
    assert ("completed with result" in listener.out, host.diagnostics("Worker")) == (False, "")
    assert "Unable to renew job request" in host.diagnostics("Runner")


async def test_an_ephemeral_listener_whose_offer_is_withdrawn_exits_0_with_no_job(gh, host):
    offer, job = gh.broker.calls.delay("message", times=1), host.queue("true")
    listener = await host.listen()
    await until(lambda: offer.hits)
    gh.cancel_job(job)
    offer.end()
    assert await listener.exit() == 0
    assert ("Running job" in listener.out, len(gh.runners)) == (False, 1)


async def test_a_lasting_runner_acquires_its_next_job_before_the_last_ones_line(gh, host):
    completing = gh.broker.calls.delay("completejob", times=1)
    await host.configure("--labels", "linux")
    jobs = host.queue("true"), host.queue("true")
    listener = host.start(LISTENER, "run")
    await until(lambda: {job.status for job in jobs} == {"completed", "in_progress"})
    assert (listener.out.count("Running job"), listener.out.count("completed with")) == (1, 0)
    completing.end()
    await until(lambda: all(job.conclusion == "success" for job in jobs))


async def test_a_job_that_succeeded_is_called_cancelled_if_the_registration_goes_first(gh, host):
    gh.broker.removal_notice_s = 0
    completing, job = gh.broker.calls.delay("completejob"), host.queue("true")
    listener = await host.listen()
    await until(lambda: "Send job cancellation message" in host.diagnostics("Runner"))
    completing.end()
    assert (await listener.exit(), job.conclusion) == (0, "success")
    assert "completed with result: Canceled" in listener.out


async def test_the_listener_fails_the_job_of_a_killed_worker_and_exits_0(host):
    listener = await host.listen()
    job, _ = await host.blocked_job()
    listener.workers()[0].kill()
    assert await listener.exit() == 0
    assert (job.conclusion, job.uploaded_log) == ("failure", "")
    assert "completed with result: Failed" in listener.out
    assert re.search(r"Worker finished for job \S+\. Code: 137", host.diagnostics("Runner"))


async def test_a_worker_that_cannot_start_leaves_no_line_and_no_report_and_exit_code_0(host):
    (host.root / "bin/Runner.Worker").unlink()
    job = host.queue("true")
    listener = await host.listen()
    assert await listener.exit(30) == 0
    assert ("Running job" in listener.out, "completed with" in listener.out) == (True, False)
    assert (job.status, listener.err, host.diagnostics("Worker")) == ("in_progress", "", "")
    (mention,) = re.findall(r".*Runner\.Worker.*", host.diagnostics("Runner"))
    assert "INFO ProcessInvokerWrapper]   File name:" in mention


async def test_a_worker_outlives_a_killed_listener_and_reports_its_job(host):
    listener = await host.listen()
    job, child = await host.blocked_job("echo next step")
    listener.popen.kill()
    await until(lambda: not job.runner.online)
    child.kill()
    await until(lambda: job.conclusion)
    assert (job.conclusion, job.log.splitlines()[-1]) == ("success", "next step")


async def test_a_job_whose_runner_is_killed_whole_is_lost(gh, host):
    listener = await host.listen()
    job, _ = await host.blocked_job()
    os.killpg(listener.popen.pid, 9)
    await until(lambda: not job.runner.online)
    assert job.status == "in_progress"
    gh.lost_timeout_s = 0
    await until(lambda: job.conclusion == "failure")


async def test_a_space_in_the_runners_path_breaks_every_step(host):
    host.root = host.root.rename(host.folder / "My CI")
    job = host.queue("true")
    await (await host.listen()).exit()
    assert job.conclusion == "failure"
    assert f"{host.folder}/My: No such file or directory" in job.log


async def test_what_a_job_leaves_running_is_killed_unless_it_drops_the_tracking_variable(host):
    stray = "sleep 600 >/dev/null 2>&1 & echo $!"
    job = host.queue(f"setsid {stray}", f"RUNNER_TRACKING_ID= {stray}")
    await (await host.listen()).exit()
    tracked, untracked = map(int, job.log.split())
    assert not psutil.pid_exists(tracked) or has_ended(psutil.Process(tracked))
    assert not has_ended(psutil.Process(untracked))


async def test_steps_stay_in_the_listeners_process_group_and_session(host):
    listener = await host.listen()
    _, child = await host.blocked_job()
    assert (os.getpgid(child.pid), os.getsid(child.pid)) == (listener.popen.pid,) * 2


@stand_in_only("its retries would take minutes")
async def test_a_job_survives_the_server_being_away(gh, host):
    listener = await host.listen()
    job, child = await host.blocked_job("echo next step")
    await gh.__aexit__()
    child.kill()
    await until(lambda: "ERR  JobServerQueue" in host.diagnostics("Worker"))
    await gh.__aenter__()
    assert (await listener.exit(), job.conclusion) == (0, "success")


async def test_a_log_of_over_a_megabyte_arrives_whole(host):
    job = host.queue("seq -f '%01000g' 1500")
    await (await host.listen()).exit(30)
    assert list(map(int, job.log.split())) == list(range(1, 1501))
    assert len(re.findall(r"Z \d{1000}$", job.uploaded_log, re.MULTILINE)) == 1500
