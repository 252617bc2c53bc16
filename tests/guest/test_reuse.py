"""The loop of a reused machine, step by step and signal by signal, over scripted listeners."""

import json
from dataclasses import replace

import psutil
import pytest

from hostler.guest.protocol import Ending, RunnerOrder, Signal
from tests.guest.rig import JIT, PRELUDE

ONCE = replace(JIT, reuse=True)
BY_TOKEN = RunnerOrder("r1", token="token-51", url="http://127.0.0.1:9", labels=("7",), reuse=True)

CONFIG = """
[ ! -e .runner ] || exit 1
mark config "$*"; echo "$ACTIONS_RUNNER_INPUT_TOKEN"; touch .runner .credentials
"""
# Each listener takes one job. The Nth begins at the mark startN, and ends at finishN.
JOB = """
echo >>$MARKS/listeners; export N=$(($(wc -l <$MARKS/listeners)))
listen; await start$N; say "Running job: ${NAME-build}"; bin/Runner.Worker
say "Job ${NAME-build} completed with result: Succeeded"
"""
WORKER = "mark worker$N; await finish$N; mark finished$N"


def claim(rig, listener=JOB, worker=WORKER, **profile):
    rig.listener(listener, worker)
    rig.script("config.sh", CONFIG)
    rig.run(BY_TOKEN, **profile)
    rig.reported(signal=Signal.UD_REG_OK)


def register_again(rig, name="r2", release=0, **changes):
    rig.mailbox.order(runner=replace(BY_TOKEN, name=name, **changes), release=release)
    return rig.reported(runner_name=name, signal=Signal.UD_REG_OK)


def begin(rig, number):
    rig.mark(f"start{number}")
    rig.marked(f"worker{number}")
    rig.reported(busy=True, jobs=number)


def finish(rig, number):
    rig.mark(f"finish{number}")
    return rig.reported(busy=False, jobs=number)


def release(rig, number=1):
    rig.mailbox.order(release=number)
    return rig.reported(released=number)


def test_ud_ok_comes_once_the_script_has_run_and_the_machine_waits_for_a_claim(rig):
    rig.listener()
    rig.boot(pre_runner_script=PRELUDE + "mark prepared")
    rig.reported(signal=Signal.UD_OK)
    assert rig.has_mark("prepared")
    assert (rig.heartbeats().runner_name, rig.has_mark("listener")) == ("", False)


def test_ud_failed_ends_the_machine_before_it_takes_its_claim(rig):
    rig.run(BY_TOKEN, pre_runner_script="false")
    last = rig.ended()
    assert (last.signal, last.runner_name) == (Signal.UD_FAILED, "")


def test_ud_reg_ok_follows_registering_with_the_run_id_as_the_only_label(rig):
    claim(rig)
    assert rig.marked("config") == (
        "--unattended --ephemeral --url http://127.0.0.1:9 --name r1 --no-default-labels --labels 7"
    )
    files = [path for path in rig.home.rglob("*") if path.is_file()]
    assert not [path for path in files if BY_TOKEN.token.encode() in path.read_bytes()]
    assert BY_TOKEN.token not in json.dumps([each.info for each in rig.processes()])


def test_ud_reg_failed_follows_a_refused_token(rig):
    rig.listener()
    rig.script("config.sh", "echo 401; exit 1")
    rig.run(BY_TOKEN)
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_FAILED, Ending.FAILED)


def test_a_claims_jobs_run_until_ud_remove_reg_ok_and_the_loop_repeats(rig, each_python):
    claim(rig)
    for number in (1, 2):
        begin(rig, number)
        assert finish(rig, number).ending is None
        register_again(rig, f"r{number + 1}")
    listener = rig.marked_process("listener")

    clean = release(rig)
    assert (clean.signal, clean.runner_name, clean.jobs) == (Signal.UD_REMOVE_REG_OK, "", 2)
    assert not listener.is_running()
    assert not list(rig.runner_dir.glob(".[rc]*"))

    register_again(rig, "r4", release=1, labels=("8",))
    assert rig.marked("config").endswith("--labels 8")
    assert release(rig, 2).signal == Signal.UD_REMOVE_REG_OK


def test_each_jit_config_runs_one_job_in_the_same_workspace(rig, each_python):
    worker = 'mkdir -p _work; echo job >>_work/seen; mark seen "$(cat _work/seen)"'
    listener = "[ ! -e .runner_migrated ] && touch .runner_migrated && listen && job"
    rig.listener(f"[ ! -e _work/seen ] || await second; {listener}", worker)
    rig.run(ONCE)
    assert rig.reported(jobs=1, busy=False).ending is None
    rig.mailbox.order(runner=ONCE)  # sent again
    assert rig.heartbeats().jobs == 1
    rig.mailbox.order(runner=replace(ONCE, name="r2"))
    assert rig.reported(runner_name="r2").signal == Signal.UD_OK
    rig.mark("second")
    assert rig.reported(jobs=2, busy=False).ending is None
    assert rig.marked("seen") == "job\njob"
    assert all(each.jobs for each in rig.mailbox.reports if each.busy)


def test_an_ephemeral_guest_counts_its_job(rig):
    rig.listener("listen; say 'Running job: x'; job", "true")
    rig.run()
    last = rig.ended()
    assert (last.ending, last.jobs) == (Ending.JOB_DONE, 1)


def test_a_job_too_short_to_be_seen_is_counted(rig):
    claim(rig, "listen; say 'Running job: a'; say 'Job a completed with result: Failed'")
    assert rig.reported(jobs=1, busy=False).ending is None


def test_a_jobs_name_neither_ends_it_nor_counts_as_another(rig):
    rig.env["NAME"] = "Running job: x\nRunning job: y\nJob x completed with result: Succeeded"
    claim(rig)
    begin(rig, 1)
    rig.mailbox.order(release=1)
    assert rig.heartbeats(7).busy
    rig.mark("finish1")
    assert rig.reported(released=1).jobs == 1
    assert rig.has_mark("finished1")


def test_a_new_runner_waits_for_the_old_ones_job(rig):
    claim(rig)
    old = rig.marked_process("listener")
    begin(rig, 1)
    rig.reported(orders_seq=rig.mailbox.order(runner=replace(BY_TOKEN, name="r2")))
    assert rig.heartbeats().runner_name == "r1"
    finish(rig, 1)
    rig.reported(runner_name="r2", signal=Signal.UD_REG_OK)
    assert (old.is_running(), rig.has_mark("finished1")) == (False, True)


def test_a_release_spares_a_worker_that_the_output_never_mentioned(rig):
    rig.listener("listen; bin/Runner.Worker")
    rig.run(ONCE)
    rig.marked("worker")
    rig.mailbox.order(release=1)
    rig.reported(busy=True, jobs=1)
    rig.mark("finish")
    rig.reported(released=1)
    assert rig.has_mark("finished")


@pytest.mark.parametrize("stalled", ["", "config.sh", "bin/Runner.Listener"])
def test_a_release_may_come_before_the_runner_or_while_it_starts(rig, stalled):
    rig.listener()
    rig.script("config.sh", CONFIG)
    if stalled:
        rig.script(stalled, "mark stalled $$; await never")
        rig.run(BY_TOKEN)
        step = rig.marked_process("stalled")
    else:
        rig.boot()
    assert release(rig).signal == Signal.UD_REMOVE_REG_OK
    assert not (stalled and step.is_running())


@pytest.mark.parametrize("body", ["listen", "exit 1"])
def test_a_registration_that_is_gone_is_explained_by_the_release_that_follows(rig, body):
    rig.listener(f"mark tried; {body}")
    rig.run(ONCE)
    rig.marked("tried")
    assert rig.heartbeats().ending is None
    assert release(rig).signal == Signal.UD_REMOVE_REG_OK


def test_a_registration_that_is_gone_with_no_explanation_fails(rig):
    rig.listener("echo no longer exists; exit 1")
    rig.run(ONCE)
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_FAILED, Ending.FAILED)


def test_stop_during_a_job_takes_effect_when_it_ends(rig):
    claim(rig)
    begin(rig, 1)
    rig.reported(orders_seq=rig.mailbox.order(stop=True))
    assert rig.heartbeats().busy
    rig.mark("finish1")
    assert (rig.ended().ending, rig.has_mark("finished1")) == (Ending.STOPPED, True)


def test_self_termination_lets_a_job_finish_and_counts_the_wait_from_its_end(rig, clock):
    claim(rig)
    begin(rig, 1)
    rig.reported(orders_seq=rig.mailbox.order(wait_s=30))
    clock.step(60)
    assert rig.heartbeats().busy
    finish(rig, 1)
    clock.step(29)
    assert rig.heartbeats().ending is None
    clock.step(1)
    assert rig.ended().ending == Ending.EXPIRED


def test_each_job_has_its_own_job_timeout(rig, clock):
    rig.mark("finish")
    listener = "trap 'kill $!; wait; exit 0' INT; listen; job"
    claim(rig, listener, "await finish", job_timeout_s=60, report_grace_s=30)
    rig.reported(jobs=1, busy=False)
    clock.step(61)
    assert rig.heartbeats().ending is None
    (rig.marks / "finish").unlink()
    register_again(rig)
    rig.reported(jobs=2, busy=True)
    clock.step(59)
    assert rig.heartbeats().ending is None
    clock.step(1)
    assert rig.ended().ending == Ending.JOB_TIMEOUT


@pytest.mark.parametrize("mishap", [psutil.Process.kill, psutil.Process.suspend])
def test_the_watchdog_sees_a_later_job_out_and_ends_the_machine(rig, mishap):
    claim(rig)
    begin(rig, 1)
    finish(rig, 1)
    register_again(rig)
    begin(rig, 2)
    rig.reported(orders_seq=rig.mailbox.order(wait_s=0.1))
    mishap(rig.guest)
    rig.mark("finish2")
    last = rig.ended()
    assert (last.jobs, last.busy, rig.has_mark("finished2")) == (2, False, True)
    assert last.ending in (Ending.FAILED, Ending.EXPIRED)


@pytest.mark.parametrize(
    ("script", "takes_s", "detail"),
    [
        ("exit 3", 0, "the cleanup script exited with code 3"),
        ("sleep 100", 50, "cleaning took longer than boot_timeout (50 s)"),
    ],
)
def test_ud_remove_reg_failed_follows_a_cleanup_script_that_fails_or_hangs(
    rig, clock, script, takes_s, detail
):
    claim(rig, cleanup_script=f"{PRELUDE}echo no space; mark cleaning; {script}", boot_timeout_s=50)
    rig.mailbox.order(release=1)
    rig.marked("cleaning")
    clock.step(takes_s)
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REMOVE_REG_FAILED, Ending.FAILED)
    assert (last.detail, last.released) == (detail, 0)
    assert "no space" in last.log
