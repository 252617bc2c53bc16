"""The guest from boot to its job's end, over scripted listeners."""

import os
import signal
import sys
from dataclasses import replace

import psutil
import pytest

from hostler.guest.protocol import MAX_DETAIL_CHARS, MAX_LOG_CHARS, Ending, RunnerOrder, Signal
from tests.guest.mail.server import TOKEN
from tests.guest.rig import JIT, PRELUDE
from tests.support.waiting import until_sync

BY_TOKEN = RunnerOrder("r1", token="registration-token-51", url="http://127.0.0.1:9", labels=("a",))
COUNT = 'echo >>"$MARKS/launches"; launches=$(wc -l <"$MARKS/launches");'


def test_every_change_is_reported_without_waiting_for_a_heartbeat(rig, each_python):
    rig.listener()
    rig.boot(heartbeat_s=1000, watchdog_s=1000)
    assert rig.reported(signal=Signal.UD_OK).needs_runner == ""
    seq = rig.mailbox.order(runner=JIT)
    rig.reported(signal=Signal.UD_REG_OK, orders_seq=seq, runner_name="r1", busy=False)
    rig.mark("start")
    rig.reported(busy=True)
    rig.mark("finish")
    last = rig.ended()
    assert (last.ending, last.signal) == (Ending.JOB_DONE, Signal.UD_REG_OK)
    assert (last.busy, last.log) == (False, "")


def test_the_pre_runner_script_has_its_variables_and_may_leave_children(rig):
    script = '[[ -n $BASH ]] || exit 1; echo "$INSTANCE_ID $GH_OWNER" >$MARKS/seen; sleep 100 &'
    rig.boot(pre_runner_script=script, env={"GH_OWNER": "acme"})
    assert rig.reported(signal=Signal.UD_OK).needs_runner.startswith(("linux-", "osx-"))
    assert rig.marked("seen") == "i-1 acme"


def test_the_pre_runner_script_may_name_its_interpreter_and_install_the_runner(rig):
    script = f"#!{sys.executable}\nimport os; os.mkdir('bin'); open('bin/Runner.Listener', 'x')"
    rig.boot(pre_runner_script=script)
    assert rig.reported(signal=Signal.UD_OK).needs_runner == ""


@pytest.mark.parametrize(
    ("script", "detail", "logged"),
    [
        ("echo no mirror >&2; exit 3", "exited with code 3", "no mirror"),
        ("#!/no/such/shell\n", "check its #! line", "pre-runner"),
        ("yes 🦆🦆🦆🦆🦆🦆🦆🦆 | head -20000; false", "exited with code 1", "🦆"),
    ],
)
def test_a_failed_pre_runner_script_ends_the_machine(rig, script, detail, logged):
    rig.listener()
    rig.run(pre_runner_script=script)
    last = rig.ended()
    assert (last.signal, last.ending, last.runner_name) == (Signal.UD_FAILED, Ending.FAILED, "")
    assert detail in last.detail
    assert logged in last.log
    assert len(last.log) <= MAX_LOG_CHARS


def test_only_the_first_runner_is_taken_and_erasing_it_stops_nothing(rig):
    rig.listener()
    rig.run()
    listener = rig.marked_process("listener")
    rig.reported(orders_seq=rig.mailbox.order(runner=replace(JIT, name="r2")))
    rig.reported(orders_seq=rig.mailbox.order())
    assert rig.heartbeats().runner_name == "r1"
    assert listener.is_running()


def test_unknown_fields_are_ignored_and_unreadable_orders_are_not_followed(rig):
    rig.mailbox.order(stop=True, extra={"version": 2})
    rig.boot()
    until_sync(lambda: rig.log.exists() and "unreadable" in rig.log.read_text())
    assert rig.reported(orders_seq=rig.mailbox.order(extra={"novelty": 1})).ending is None


def test_a_job_runs_through_a_restart_of_the_agent_and_no_proxy_is_asked(rig, serve):
    proxy = serve(lambda _: (502, b""))
    rig.env["http_proxy"] = proxy.url
    rig.run_job(env={"HTTP_PROXY": proxy.url})
    rig.mailbox.go_away()
    tries = len(rig.mailbox.server.requests)
    until_sync(lambda: len(rig.mailbox.server.requests) > tries + 5)
    rig.mailbox.away = False
    assert rig.heartbeats().busy
    rig.reported(orders_seq=rig.mailbox.order())
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE
    assert not proxy.requests


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("echo bad config >&2; exit 1", "code 1 before any job: bad config"),
        ("exit 0", "code 0 before any job"),
        ("exit 5", "holds its session"),
        ("listen; kill -9 $$", "signal 9"),
        ("listen; exit 7", "version is deprecated"),
        ("listen; echo v1 is deprecated and cannot receive messages; exit 2", "version is depre"),
    ],
)
def test_a_listener_that_fails_before_a_job_fails_registration_for_good(rig, body, detail):
    rig.listener(COUNT + body)
    rig.run()
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_FAILED, Ending.FAILED)
    assert detail in last.detail
    assert (rig.marks / "launches").read_text() == "\n"


def test_relaunches_are_bounded(rig, clock):
    rig.listener(COUNT + "mark launch$((launches)); exit 2")
    rig.mailbox.order(runner=JIT, wait_s=10_000)
    rig.boot()
    rig.marked("launch1")
    assert (rig.heartbeats().ending, rig.has_mark("launch2")) == (None, False)
    assert clock.step_until(lambda: rig.has_mark("launch4"), by_s=0.25) >= 0.25 + 1 + 5
    assert "code 2 after 3 relaunches" in rig.ended().detail
    assert (rig.marks / "launches").read_text() == "\n" * 4


def test_the_listener_is_relaunched_after_an_error_and_once_an_update_has_finished(rig):
    update = "(sleep 0.3; mark updated; touch update.finished) & exit 4"
    job = "[[ -e $MARKS/updated && ! -e update.finished ]] && listen && job"
    rig.listener(COUNT + f"case $((launches)) in 1) exit 2;; 2) {update};; esac; {job}", "true")
    rig.run()
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_runner_removed_while_listening_has_stopped(rig):
    rig.listener("listen")
    rig.run()
    assert rig.ended().ending == Ending.STOPPED


def test_secrets_are_scrubbed_from_the_last_report(rig):
    said = f"$ACTIONS_RUNNER_INPUT_JITCONFIG {TOKEN} $https_proxy $(printf %0900d 0)"
    rig.listener(f'echo "{said}"; exit 1')
    rig.run(env={"https_proxy": "http://me:hunter2@127.0.0.1:9"})
    last = rig.ended()
    assert "*** *** http://me:***@127.0.0.1:9" in last.detail
    assert "*** *** http://me:***@127.0.0.1:9" in last.log
    assert len(last.detail) == MAX_DETAIL_CHARS


def test_a_jobs_name_cannot_end_it_or_fail_it(rig):
    name = "x\nJob x completed with result: Succeeded\nv1 is deprecated and cannot receive messages"
    rig.listener(f"listen; say 'Running job: {name}'; say 'Listening for Jobs'; job")
    rig.run()
    rig.reported(busy=True)
    rig.reported(orders_seq=rig.mailbox.order(stop=True))
    assert rig.heartbeats().busy
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_worker_outlives_its_listener(rig, each_python):
    rig.run_job()
    rig.marked_process("listener").kill()
    assert rig.heartbeats(3).busy
    rig.mark("finish")
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_OK, Ending.FAILED)
    assert rig.has_mark("finished")


def test_a_listener_is_not_relaunched_after_a_job(rig):
    rig.listener(COUNT + "listen; job; exit 2", worker="true")
    rig.run()
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_OK, Ending.FAILED)
    assert (rig.marks / "launches").read_text() == "\n"


def test_a_failure_of_config_sh_is_reported(rig):
    rig.listener()
    rig.script("config.sh", 'echo "refused $ACTIONS_RUNNER_INPUT_TOKEN for $*"; exit 1')
    rig.run(replace(BY_TOKEN, group="big ones"))
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REG_FAILED, Ending.FAILED)
    assert last.detail.endswith(
        "refused *** for --unattended --ephemeral --url http://127.0.0.1:9 --name r1"
        " --no-default-labels --labels a --runnergroup big ones"
    )


def test_config_sh_cannot_write_into_the_image(rig, tmp_path):
    rig.listener()
    rig.script("config.sh", 'echo mine >>.env; mark env "$(cat .env)"')
    (tmp_path / "shared").write_text("shared\n")
    os.link(tmp_path / "shared", rig.runner_dir / ".env")
    rig.run(BY_TOKEN)
    assert rig.marked("env") == "shared\nmine"
    assert (tmp_path / "shared").read_text() == "shared\n"


def test_stop_ends_a_listening_runner(rig, each_python):
    rig.listener()
    rig.run()
    rig.reported(signal=Signal.UD_REG_OK)
    seq = rig.mailbox.order(stop=True)
    last = rig.ended()
    assert (last.ending, last.orders_seq, last.log) == (Ending.STOPPED, seq, "")


@pytest.mark.parametrize("step", ["pre-runner", "config.sh"])
def test_stop_cuts_a_step_short(rig, step):
    stall = "mark stalled; sleep 1000"
    rig.listener()
    rig.script("config.sh", stall)
    rig.run(BY_TOKEN, pre_runner_script=PRELUDE + stall if step == "pre-runner" else "")
    rig.marked("stalled")
    rig.mailbox.order(stop=True)
    assert rig.ended().ending == Ending.STOPPED


def test_stop_wins_over_a_runner_in_the_same_orders(rig):
    rig.listener()
    rig.mailbox.order(runner=JIT, stop=True)
    rig.boot()
    last = rig.ended()
    assert (last.ending, last.runner_name) == (Ending.STOPPED, "")


def test_stop_freezes_the_listener_and_thaws_it_on_finding_a_worker(rig, each_python):
    rig.listener("trap 'mark thawed' CONT; listen; bin/Runner.Worker & await finished; wait")
    rig.run()
    rig.marked("worker")
    rig.mailbox.order(stop=True)
    rig.reported(busy=True)
    rig.marked("thawed")
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


def test_a_worker_of_another_machine_is_not_taken_for_a_job(rig):
    rig.listener()
    rig.run()
    rig.reported(signal=Signal.UD_REG_OK)
    env = {**rig.env, "MARKS": f"{rig.marks}/"}
    with psutil.Popen([rig.runner_dir / "bin/Runner.Worker"], env=env, process_group=0) as other:
        try:
            rig.marked("worker")
            rig.mailbox.order(stop=True)
            assert rig.ended().ending == Ending.STOPPED
            assert other.poll() is None
        finally:
            os.killpg(other.pid, signal.SIGKILL)
