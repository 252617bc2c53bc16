"""What the guest makes of the runner's console and its `_diag`, over scripted listeners."""

import os
import signal
from dataclasses import replace

import pytest

from hostler.guest.protocol import Ending, Signal
from hostler.guest.settings import Profile
from tests.guest.rig import JIT

ONCE = replace(JIT, reuse=True)
NOTES = """
step() { mkdir -p "$RUNNER_PERFLOG"; echo "$2:2026-01-01T00:00:00Z" >>"$RUNNER_PERFLOG/$1.perf"; }
trace() { echo "[2026-01-01 00:00:00Z INFO $2] $3" >>"_diag/$1_20260101-000000-utc.log"; }
"""
DISPATCH = f"""{NOTES}
listen; step Runner MessageReceived_RunnerJobRequest; say "Running job: build"
step Runner StartingWorkerProcess
"""
WORKER_TAKES_JOB = "step Worker WorkerProcessStarted; step Worker WorkerJobMessageReceived_0"


def test_the_trace_on_the_console_is_neither_a_job_nor_a_reason(rig):
    prefix = "[RUNNER 2026-01-01 00:00:00Z INFO Terminal]"
    rig.listener(f"""
        echo '{prefix} WRITE LINE: Listening for Jobs'; echo '{prefix} Running job: build'
        echo 'An error occurred: no such runner'
        for n in $(seq 2000); do echo '{prefix}    at GitHub.Runner.Listener.Program.Main()'; done
        exit 1
    """)
    rig.run()
    last = rig.ended()
    assert (last.signal, last.jobs) == (Signal.UD_REG_FAILED, 0)
    assert last.detail.endswith("before any job: An error occurred: no such runner")
    assert "[RUNNER" not in last.log


def test_the_reason_for_a_crash_is_the_head_of_its_stack_trace(rig):
    rig.listener("""
        echo "Process terminated. Couldn't find a valid ICU package installed on the system."
        echo '   at System.Environment.FailFast(System.String)'
        echo '   --- End of inner exception stack trace ---'
        echo '   at GitHub.Runner.Listener.Program.Main(System.String[])'
        kill -ABRT $$
    """)
    rig.run()
    assert "signal 6 before any job: Process terminated. Couldn't find" in rig.ended().detail


@pytest.mark.parametrize("cause", ["stop", "deadline", "release"])
def test_a_listener_that_is_acquiring_a_job_is_not_stopped(rig, cause):
    wall_clock_steps = 'touch -d "-7 hours" "$RUNNER_PERFLOG"/*'
    offer = f"step Runner MessageReceived_RunnerJobRequest; {wall_clock_steps}; mark offered"
    rig.listener(f"{NOTES} listen; {offer}; await acquired; job")
    rig.run(ONCE)
    rig.marked("offered")
    orders = {"stop": {"stop": True}, "deadline": {"wait_s": 0}, "release": {"release": 1}}
    rig.mailbox.order(**orders[cause])
    assert rig.heartbeats(6).ending is None
    rig.mark("acquired")
    rig.reported(busy=True)
    rig.mark("finish")
    rig.reported(busy=False, jobs=1)
    assert rig.has_mark("finished")


@pytest.mark.parametrize(
    ("message", "age_s"), [("RunnerRefreshConfig", 0), ("RunnerJobRequest", 90)]
)
def test_other_messages_and_offers_that_came_to_nothing_hold_up_no_stop(rig, clock, message, age_s):
    rig.listener(f"{NOTES} step Runner MessageReceived_{message}; listen; await never")
    rig.run()
    rig.reported(signal=Signal.UD_REG_OK)
    rig.heartbeats(2)
    clock.step(age_s)
    rig.mailbox.order(stop=True)
    assert rig.ended().ending == Ending.STOPPED


def test_a_job_that_is_cancelled_as_it_is_offered_is_no_fault_of_the_machine(rig):
    rig.listener(f"{NOTES} listen; step Runner MessageReceived_RunnerJobRequest")
    rig.run()
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_job_whose_worker_is_long_in_coming_is_not_over(rig, clock):
    rig.listener("listen; say 'Running job: build'; await renewed; bin/Runner.Worker")
    rig.run(ONCE)
    rig.reported(busy=True)
    rig.reported(orders_seq=rig.mailbox.order(release=1))
    clock.step(90)
    assert rig.heartbeats(4).busy
    rig.mark("renewed")
    rig.mark("finish")
    assert (rig.reported(released=1).jobs, rig.has_mark("finished")) == (1, True)


def test_a_worker_that_cannot_start_fails_the_machine_as_broken(rig, each_python):
    said = "Finished process 7 with exit code 154"
    rig.listener(f"{DISPATCH} trace Runner ProcessInvokerWrapper '{said}'; trace Runner Other x")
    rig.run(ONCE)
    last = rig.ended()
    assert (last.ending, last.worker_broken) == (Ending.FAILED, True)
    assert "Runner.Worker could not start" in last.detail
    assert last.log.endswith(f"ProcessInvokerWrapper] {said}\n")


@pytest.mark.parametrize(
    ("code", "ending", "detail"),
    [
        (137, Ending.FAILED, "Runner.Worker was killed by signal 9"),
        (1, Ending.FAILED, "Runner.Worker crashed with code 1"),
        (100, Ending.JOB_DONE, "the runner finished its job"),
        (102, Ending.JOB_DONE, "the runner finished its job"),
    ],
)
def test_a_worker_that_dies_fails_the_machine_but_a_job_that_fails_does_not(
    rig, code, ending, detail
):
    rig.listener(f"""{DISPATCH} {WORKER_TAKES_JOB}
        trace Worker StepsRunner 'Processing step: make'
        trace Runner JobDispatcher 'Worker finished for job 9b22. Code: {code}'
    """)
    rig.run()
    last = rig.ended()
    assert (last.ending, last.detail, last.worker_broken) == (ending, detail, False)
    assert ("Processing step: make" in last.log) == (ending is Ending.FAILED)


def test_a_worker_that_exits_in_order_is_sound_although_its_steps_are_missing(rig):
    """A job may have filled the disk, or tidied `_diag`."""
    rig.listener(f"{DISPATCH} trace Runner JobDispatcher 'Worker finished for job 9b22. Code: 100'")
    rig.run()
    last = rig.ended()
    assert (last.ending, last.worker_broken) == (Ending.JOB_DONE, False)


def test_a_job_whose_lease_was_never_renewed_fails_the_machine(rig):
    rig.listener(f"""{NOTES} listen; step Runner MessageReceived_RunnerJobRequest
        say "Running job: build"; trace Runner JobDispatcher 'Unable to renew job request for job'
    """)
    rig.run()
    last = rig.ended()
    assert (last.ending, last.worker_broken) == (Ending.FAILED, False)
    assert "could not renew" in last.detail


def test_a_listener_that_never_exits_after_its_job_is_ended(rig):
    rig.listener("listen; job; say 'Job build completed with result: Succeeded'; await never", ":")
    rig.run(report_grace_s=0.2)
    last = rig.ended()
    assert (last.ending, last.jobs) == (Ending.FAILED, 1)
    assert last.detail == "Runner.Listener had not exited 0.2 s after its job's end"


def test_a_result_in_a_jobs_name_does_not_end_its_worker(rig):
    forged = "say 'Running job: x'; say 'Job x completed with result: Succeeded'"
    rig.listener(f"listen; bin/Runner.Worker & await worker; {forged}; wait")
    rig.run(report_grace_s=0.1)
    rig.reported(busy=True)
    assert rig.heartbeats(8).busy
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_runner_has_over_30_s_to_report_whatever_the_watchdogs_pace():
    profile = Profile(boot_timeout_s=1, job_timeout_s=1, heartbeat_s=0.1, watchdog_s=0.1)
    assert profile.report_grace_s / 2 >= 30


def test_at_job_timeout_the_machine_waits_for_the_runner_to_report(rig, clock):
    rig.listener("trap 'mark interrupted; await reported; kill $!; exit 0' INT; listen; job")
    rig.run(job_timeout_s=60, report_grace_s=100)
    rig.marked("worker")
    rig.reported(busy=True)
    clock.step(60)
    rig.marked("interrupted")
    clock.step(49)
    assert rig.heartbeats(4).busy
    rig.mark("reported")
    last = rig.ended()
    assert last.ending == Ending.JOB_TIMEOUT
    assert "job_timeout (60 s)" in last.log


@pytest.mark.parametrize("mishap", [signal.SIGKILL, signal.SIGSTOP])
def test_at_job_timeout_a_worker_with_no_listener_to_stop_it_gets_sigterm(rig, clock, mishap):
    worker = "trap '' INT; trap 'mark reported; exit 102' TERM; mark worker; await never"
    rig.listener("listen; job", worker)
    rig.run(job_timeout_s=60, report_grace_s=100)
    rig.marked("worker")
    rig.reported(busy=True)
    os.kill(int(rig.marked("listener")), mishap)
    clock.step(60)
    if mishap == signal.SIGSTOP:  # A listener that is there has the first half of the grace.
        rig.logged("is being cancelled")
        clock.step(50)
        rig.marked("reported")
        clock.step(50)
    assert (rig.ended().ending, rig.has_mark("reported")) == (Ending.JOB_TIMEOUT, True)
