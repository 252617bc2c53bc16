import os
import signal

import psutil

from hostler.guest.protocol import Ending, Signal
from tests.guest.rig import JIT, PRELUDE
from tests.support.waiting import until_sync

GRACE_S = 2  # what a fallback allows, at the rig's `watchdog_s`
CANCELLABLE = "trap 'mark cancelled; kill $!; wait; exit 0' INT TERM; listen; job"


def test_a_machine_that_never_hears_orders_expires(rig, clock):
    rig.boot(boot_timeout_s=300, pre_runner_script="echo installing; sleep 100")
    rig.logged("installing")
    clock.step(300)
    assert rig.heartbeats().ending is None
    clock.step(GRACE_S)
    last = rig.ended()
    assert (last.ending, last.signal) == (Ending.EXPIRED, None)
    assert "installing" in last.log


def test_new_orders_renew_the_deadline_and_the_last_ones_run_out(rig, clock, each_python):
    rig.listener()
    rig.run(boot_timeout_s=10)
    rig.reported(signal=Signal.UD_REG_OK)
    clock.step(99)  # This is well past the deadline for booting.
    assert rig.heartbeats().ending is None
    rig.reported(orders_seq=rig.mailbox.order(wait_s=5))
    clock.step(5)
    assert rig.ended().ending == Ending.EXPIRED


def test_no_order_shortens_a_jobs_time(rig):
    rig.run_job()
    rig.reported(orders_seq=rig.mailbox.order(wait_s=0))
    assert rig.heartbeats(3).busy
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


def test_no_order_lengthens_a_jobs_time_and_the_listener_may_cancel(rig, clock, each_python):
    rig.listener(CANCELLABLE)
    rig.run(job_timeout_s=60)
    rig.marked("worker")
    rig.reported(busy=True)
    clock.step(59)
    rig.reported(orders_seq=rig.mailbox.order(wait_s=1000))
    assert (rig.heartbeats().busy, rig.has_mark("cancelled")) == (True, False)
    clock.step(1)
    last = rig.ended()
    assert (last.ending, last.busy, last.runner_name) == (Ending.JOB_TIMEOUT, False, "r1")
    assert "Running job: build" in last.log
    assert rig.has_mark("cancelled")


def test_a_job_that_ignores_its_cancellation_is_killed(rig, clock):
    rig.listener("trap '' INT TERM; listen; job")
    rig.run(job_timeout_s=60, report_grace_s=30)
    rig.reported(busy=True)
    clock.step(60)
    rig.logged("is being cancelled")
    clock.step(29)
    assert rig.heartbeats().busy
    clock.step(1)
    assert rig.ended().ending == Ending.JOB_TIMEOUT


def test_expiry_spares_a_worker_that_the_output_never_mentioned(rig):
    rig.listener("listen; bin/Runner.Worker")
    rig.run()
    worker = rig.marked_process("worker")
    rig.reported(orders_seq=rig.mailbox.order(wait_s=0))
    rig.reported(busy=True)
    assert worker.is_running()
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_job_outlives_a_killed_guest(rig, each_python):
    rig.run_job()
    rig.guest.kill()
    assert rig.heartbeats(3).busy
    rig.mark("finish")
    assert rig.ended().ending == (Ending.JOB_DONE if psutil.LINUX else Ending.FAILED)
    assert rig.has_mark("finished")


def test_the_watchdog_sees_for_itself_a_job_that_the_guest_never_saw(rig):
    rig.listener(CANCELLABLE.replace("listen;", "listen; await start;"))
    rig.run(job_timeout_s=0.5)
    rig.reported(signal=Signal.UD_REG_OK)
    rig.guest.suspend()
    rig.mark("start")
    assert rig.ended().ending == Ending.JOB_TIMEOUT


def kill_the_guest_of_an_idle_listener(rig):
    rig.run()
    rig.reported(signal=Signal.UD_REG_OK)
    rig.guest.kill()
    rig.logged("taking over")


def test_a_job_that_is_on_its_way_as_the_guest_is_killed_still_runs(rig):
    rig.listener("listen; await start; sleep 0.3; job")  # slow to say that it has one
    kill_the_guest_of_an_idle_listener(rig)
    rig.mark("start")
    rig.reported(busy=True)
    rig.mark("finish")
    rig.ended()
    assert rig.has_mark("finished")


def test_an_idle_machine_whose_guest_is_killed_ends_with_its_listener(rig):
    rig.listener('echo "$ACTIONS_RUNNER_INPUT_JITCONFIG"; listen; await deregistered')
    kill_the_guest_of_an_idle_listener(rig)
    rig.mark("deregistered")
    last = rig.ended()
    assert (last.ending, last.signal) == (Ending.FAILED, Signal.UD_REG_FAILED)
    assert "guest died" in last.detail
    assert "***" in last.log
    assert JIT.jit_config not in last.log


def test_an_idle_machine_still_expires_without_its_watchdog(rig, clock):
    rig.boot(pre_runner_script=PRELUDE + "sleep 100 &")
    rig.reported(signal=Signal.UD_OK)
    rig.watchdog.kill()
    rig.reported(orders_seq=rig.mailbox.order(wait_s=0))
    assert rig.heartbeats().ending is None
    clock.step(GRACE_S)
    assert rig.ended().ending == Ending.EXPIRED


def test_a_job_still_times_out_without_the_watchdog(rig, clock):
    rig.listener(CANCELLABLE.replace("listen;", "listen; await start;"))
    rig.run(job_timeout_s=60)
    rig.reported(signal=Signal.UD_REG_OK)
    rig.watchdog.kill()
    rig.mark("start")
    rig.marked("worker")
    rig.reported(busy=True)
    clock.step(60 + GRACE_S)
    assert rig.ended().ending == Ending.JOB_TIMEOUT
    assert rig.has_mark("cancelled")


def test_terminating_the_group_lets_the_listener_cancel_its_job(rig, each_python):
    rig.listener("trap 'sleep 0.2; mark cancelled; exit 0' TERM; listen; job")
    rig.run()
    rig.marked("worker")
    os.killpg(rig.process.pid, signal.SIGTERM)
    assert rig.ended().ending == Ending.STOPPED
    assert rig.has_mark("cancelled")


def test_terminating_the_watchdog_alone_ends_an_idle_machine(rig):
    rig.boot()
    rig.reported(signal=Signal.UD_OK)
    rig.watchdog.terminate()
    assert rig.ended().ending == Ending.STOPPED


def test_terminating_the_guest_and_the_watchdog_alone_spares_a_job(rig):
    rig.run_job()
    rig.guest.terminate()
    rig.watchdog.terminate()
    assert rig.heartbeats(3).busy
    rig.mark("finish")
    rig.ended()
    assert rig.has_mark("finished")


def test_a_listener_left_frozen_by_a_dead_guest_is_thawed(rig):
    rig.run_job()
    listener = rig.marked_process("listener")
    listener.suspend()
    until_sync(lambda: listener.status() == psutil.STATUS_STOPPED)
    rig.guest.kill()
    rig.mark("finish")
    assert rig.ended().ending != Ending.JOB_TIMEOUT
