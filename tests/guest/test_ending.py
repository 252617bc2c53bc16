import os
import resource
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest

from hostler.guest.ending import remove_folder
from hostler.guest.processes import list_from_proc, list_from_ps
from hostler.guest.protocol import Ending, Signal
from tests.guest.rig import JIT, PRELUDE
from tests.support.programs import require
from tests.support.waiting import until_sync

linux_only = pytest.mark.skipif(not psutil.LINUX, reason="needs Linux")


@linux_only
@pytest.mark.parametrize("killed", [None, "guest", "watchdog"])
def test_strays_die_with_the_machine(rig, killed):
    strays = "(setsid sleep 1000 &); (trap '' TERM INT; sleep 1000 &); "
    rig.listener("listen; job", worker=strays + "mark worker; await finish")
    rig.run()
    rig.marked("worker")
    rig.reported(busy=True)
    if killed:
        getattr(rig, killed).kill()
    rig.mark("finish")
    assert rig.ended().ending == Ending.JOB_DONE


@linux_only
def test_orphans_are_reaped_while_the_job_runs(rig):
    rig.listener("listen; job", worker="(sleep 0.1 & mark orphan $!); await finish")
    rig.run()
    orphan = int(rig.marked("orphan"))
    until_sync(lambda: not psutil.pid_exists(orphan))
    assert rig.heartbeats().ending is None


def test_a_group_that_the_bootstrap_does_not_lead_is_left_alone(rig):
    rig.boot(leads_group=False, pre_runner_script=PRELUDE + "sleep 1000 & mark own $!")
    own, bystander = rig.marked_process("own"), rig.marked_process("bystander")
    rig.mailbox.order(stop=True)
    assert rig.process.wait(60) == 0
    assert rig.processes() == [bystander]
    assert not own.is_running()
    assert not rig.home.exists()


def test_with_no_way_to_end_the_machine_the_guest_only_exits(rig):
    rig.change(end="")
    rig.listener("listen; exec sleep 1000")
    rig.run(pre_runner_script=PRELUDE + "sleep 1000 & mark daemon $!")
    rig.reported(signal=Signal.UD_REG_OK)
    rig.mailbox.order(stop=True)
    assert rig.process.wait(60) == 0
    until_sync(lambda: rig.processes() == [rig.marked_process("daemon")])
    assert "ending (stopped)" in rig.log.read_text()


def test_the_machine_ends_with_its_mailbox_away(rig):
    rig.run_job()
    rig.mailbox.go_away()
    rig.mark("finish")
    assert rig.ended().ending is None


def test_the_last_report_waits_for_a_mailbox_that_is_restarting(rig):
    rig.run_job()
    rig.mailbox.go_away()
    rig.mark("finish")
    until_sync(lambda: "ending (job_done)" in rig.log.read_text())
    rig.mailbox.away = False
    assert rig.ended().ending == Ending.JOB_DONE


@linux_only
@pytest.mark.parametrize("killed", [False, True])
def test_the_machine_ends_though_it_can_write_nothing(rig, killed):
    rig.listener("exit 1")
    rig.boot()
    rig.reported(signal=Signal.UD_OK)
    for process in (rig.guest, rig.watchdog):
        process.rlimit(resource.RLIMIT_FSIZE, (0, 0))
    if killed:
        rig.guest.kill()
    rig.mailbox.order(runner=JIT)
    assert rig.ended().ending == Ending.FAILED


def test_the_machine_ends_though_its_job_swapped_the_logs_for_pipes(rig):
    rig.listener("listen; job; exit 1", worker="await finish; cd ..; rm *.log; mkfifo runner.log")
    rig.run()
    rig.reported(busy=True)
    rig.mark("finish")
    assert rig.ended().ending == Ending.FAILED


@pytest.fixture
def unprivileged_folder():
    """A folder, with the test running as its owner and not as root, whom no mode stops."""
    folder, me = Path(tempfile.mkdtemp()), os.geteuid()
    os.chown(folder, me or 65534, -1)
    os.seteuid(me or 65534)
    yield folder
    os.seteuid(me)
    shutil.rmtree(folder)


def test_locked_folders_are_removed_and_nothing_outside_is_touched(unprivileged_folder):
    home, outside = unprivileged_folder / "home", unprivileged_folder / "outside"
    (home / "a/b").mkdir(parents=True)
    outside.mkdir(mode=0o750)
    (outside / "kept").touch(0o440)
    (home / "a/b/link").symlink_to(outside)
    (home / "a/b/hard").hardlink_to(outside / "kept")
    (home / "a/b").chmod(0o500)
    (home / "a").chmod(0)
    remove_folder(home)
    assert not home.exists()

    home.symlink_to(outside)
    remove_folder(home)
    assert [path.stat().st_mode & 0o777 for path in (outside, outside / "kept")] == [0o750, 0o440]


@linux_only
@pytest.mark.system
def test_ps_which_macos_relies_on_agrees_with_proc():
    require("/bin/ps")
    by_ps, by_proc = (
        next(each for each in table() if each.pid == os.getpid())
        for table in (list_from_ps, list_from_proc)
    )
    assert by_ps[:3] == by_proc[:3] == (os.getpid(), os.getppid(), os.getpgrp())
    assert by_ps.command.startswith(psutil.Process().cmdline()[0])
