import asyncio
import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from structlog.testing import capture_logs

from hostler.agent.drivers import sessions
from hostler.agent.drivers.port import State
from hostler.agent.drivers.process import driver as process
from hostler.agent.drivers.process.images import Images
from hostler.agent.link.messages import Shape
from hostler.guest.settings import Settings
from hostler.guest.start import READY_FD
from tests.support.waiting import until, until_sync

SETSID = (
    f"{sys.executable} -ISc 'import os, sys; os.setsid(); os.execvp(sys.argv[1], sys.argv[1:])'"
)

# Agents that are killed at the first line of a create, at the second, and so on to the last.
DOOMED_AGENT = """
import os, sys
from pathlib import Path
from hostler.agent.drivers.process import driver as process

def die_at(step):
    def count(frame, event, arg):
        nonlocal step
        if frame.f_code.co_name in ("_make", "_start", "start"):
            if (step := step - 1) < 0:
                os.kill(os.getpid(), 9)
            return count
    sys.settrace(count)

driver = process.ProcessDriver("", Path(sys.argv[1]), Path(sys.argv[1]), None, None)
for step in range(1000):
    paths = driver._paths(f"m{step}")
    if (child := os.fork()) == 0:
        die_at(step)
        driver._make(paths, "", "touch ran; exec sleep 100")
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
"""


@pytest.fixture
async def driver(open_driver):
    return await open_driver()


@pytest.fixture
def machines(tmp_path):
    return tmp_path / "state" / "machines"


async def run(driver, script, name="a"):
    """Start a machine, and return the words that it prints before "ready"."""
    await driver.create(name, Shape(), script)

    async def output():
        before, ready, _ = (await driver.log_tail(name)).partition("ready")
        return ready and [before.split()]

    return (await until(output))[0]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_a_machine_has_a_private_folder_and_a_session_of_its_own(driver, machines):
    [pid] = map(int, await run(driver, "echo $$ ready; exec sleep 100"))
    assert os.getsid(pid) == os.getpgid(pid) == pid
    home = machines / "a" / "home"
    assert (mode(home.parent), mode(home), mode(home / "user-data.sh")) == (0o700, 0o700, 0o600)
    await driver.destroy("a")
    assert not psutil.pid_exists(pid)  # not even as a zombie
    assert not list(machines.iterdir())


async def test_a_machine_inherits_no_secrets_and_no_descriptors(driver, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_TOKEN", "s3cret")
    monkeypatch.setenv("TZ", "Europe/Oslo")
    with (tmp_path / "store").open("w") as store:
        os.set_inheritable(store.fileno(), True)
        [pid] = map(int, await run(driver, "echo $$ ready; sleep 100"))
    shell = psutil.Process(pid)
    assert (shell.environ()["TZ"], "s3cret" in str(shell.environ())) == ("Europe/Oslo", False)
    assert {Path(file.path).name for file in shell.open_files()} <= {
        "user-data.log",
        "user-data.sh",
    }


async def test_its_temporary_folder_is_its_own_and_short_enough_for_sockets(driver, machines):
    [tmp] = await run(driver, 'touch "$TMPDIR/mine"; echo "$TMPDIR" ready')
    assert (len(tmp) < 40, (machines / "a/home/tmp/mine").exists()) == (True, True)
    await driver.destroy("a")
    assert not os.path.lexists(tmp)


async def test_the_log_outlives_the_home_that_the_guest_removes(driver):
    await driver.create("a", Shape(), 'echo last words; rm -r "$PWD"')
    await driver.ended("a")
    assert await driver.log_tail("a") == "last words\n"


@pytest.mark.parametrize("pidfds", [True, False])
@pytest.mark.parametrize(("job", "restart"), [("env -i sleep", False), ("sleep", True)])
async def test_a_machine_lasts_while_any_process_of_its_session_does(
    open_driver, monkeypatch, pidfds, job, restart
):
    if not pidfds:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    driver = await open_driver()
    guest, job = map(int, await run(driver, f"set -m; {job} 100 & echo $$ $! ready; wait"))
    await until(lambda: psutil.Process(job).name() == "sleep")
    os.kill(guest, signal.SIGKILL)
    if restart:
        os.waitpid(guest, 0)
        driver = await open_driver()
    ending = asyncio.create_task(driver.ended("a"))
    await until(lambda: not psutil.pid_exists(guest))
    assert (await driver.list(), ending.done()) == ({"a": State.RUNNING}, False)
    os.kill(job, signal.SIGKILL)
    await ending


async def test_destroy_asks_first_then_kills_the_stubborn_and_the_strays(
    driver, processes, monkeypatch, tmp_path
):
    monkeypatch.setattr(sessions, "GRACE_S", 1)
    stray = f"""{SETSID} bash -c 'trap "" TERM; echo ready; exec sleep 100'"""
    await run(driver, f"trap 'touch {tmp_path}/asked' TERM; ({stray} &); while :; do sleep 9; done")
    [bystander] = map(int, await run(driver, "echo $$ ready; exec sleep 100", "b"))
    await driver.destroy("a")
    assert (tmp_path / "asked").exists()
    assert [process.pid for process in processes()] == [bystander]


async def test_a_stray_does_not_keep_a_machine_alive_and_goes_with_it(driver, processes):
    await run(driver, f"{SETSID} bash -c 'echo ready; exec sleep 100' &")
    await driver.ended("a")
    assert processes()
    await driver.destroy("a")
    assert not processes()


async def test_a_stranger_with_a_remembered_pid_is_left_alone(open_driver, machines):
    driver = await open_driver()
    with subprocess.Popen(["sleep", "100"], start_new_session=True) as stranger:
        try:
            record = {"version": 1, "session_id": stranger.pid, "started_at": 1.5, "marker": "m"}
            (machines / "a").mkdir()
            (machines / "a" / "session.json").write_text(json.dumps(record))
            assert await driver.list() == {"a": State.ENDED}
            await driver.destroy("a")
            assert (stranger.poll(), await driver.list()) == (None, {})
        finally:
            stranger.kill()


async def test_a_process_is_told_to_stop_before_those_that_it_started(driver, monkeypatch):
    nest = "nest() { echo $BASHPID; if (($1)); then nest $(($1 - 1)) & wait; else last; fi; }"
    pids = await run(driver, f"last() {{ echo ready; exec sleep 100; }}; {nest}; nest 7")
    told, send = [], psutil.Process.send_signal
    monkeypatch.setattr(
        psutil.Process, "send_signal", lambda it, signum: told.append(it.pid) or send(it, signum)
    )
    await driver.destroy("a")
    assert told == list(map(int, pids))


async def test_an_agent_killed_at_any_line_of_a_create_leaks_nothing(
    open_driver, processes, machines
):
    subprocess.run([sys.executable, "-c", DOOMED_AGENT, machines.parent], check=True)
    driver = await open_driver()

    async def settled():
        states = await driver.list()
        ran = {path.parts[-3] for path in machines.glob("*/home/ran")}
        return ran == {name for name in states if states[name] is State.RUNNING} and states

    states = await until(settled)
    assert set(states.values()) == set(State)
    await asyncio.gather(*map(driver.destroy, states))
    await until(lambda: not processes())
    assert not list(machines.iterdir())


async def test_the_guest_waits_for_its_runner_and_is_not_run_if_that_never_comes(
    driver, open_driver, monkeypatch
):
    def copy(self, image, target):
        until_sync(target.with_name("booted").exists)
        if image.name == "bad":
            raise OSError("the disk is full")
        target.mkdir()

    monkeypatch.setattr(Images, "copy", copy)
    boot = f"import hostler.guest.start as s; open('booted', 'w'); s.await_host(${READY_FD})"
    user_data = f'{sys.executable} -c "{boot}" && ls -d actions-runner'
    await driver.create("a", Shape("/good"), user_data)
    with pytest.raises(OSError, match="disk is full"):
        await driver.create("b", Shape("/bad"), user_data)
    await asyncio.gather(*map(driver.ended, "ab"))
    assert await driver.log_tail("a") == "actions-runner\n"
    assert "did not finish making" in await driver.log_tail("b")
    assert await (await open_driver()).list() == {"a": State.ENDED, "b": State.UNSTARTED}


async def test_watching_many_machines_scans_nothing_and_ending_them_shares_scans(
    driver, monkeypatch
):
    names = [f"m{n}" for n in range(30)]
    await asyncio.gather(*(driver.create(name, Shape(), "exec sleep 100") for name in names))
    tables, censuses = [], []
    pids, scan_markers = psutil.pids, sessions._scan_markers
    monkeypatch.setattr(psutil, "pids", lambda: tables.append(1) or pids())
    monkeypatch.setattr(sessions, "_scan_markers", lambda: censuses.append(1) or scan_markers())
    watches = [asyncio.create_task(driver.ended(name)) for name in names]
    await until(lambda: len(tables) >= len(names))
    done, _ = await asyncio.wait(watches, timeout=5 * sessions.POLL_S)
    assert (len(tables), done) == (len(names), set())
    for watch in watches:
        watch.cancel()
    await asyncio.gather(*map(driver.destroy, names))
    assert len(censuses) < len(names)


async def test_files_that_cannot_be_removed_are_set_aside_and_tried_again(
    open_driver, monkeypatch, machines
):
    def refuse(path):
        raise PermissionError(13, "Permission denied", str(path))

    driver = await open_driver()
    await driver.create("a", Shape(), "true")
    with monkeypatch.context() as patch, capture_logs() as logs:
        patch.setattr(shutil, "rmtree", refuse)
        await driver.destroy("a")
    remains = Path(logs[0]["folder"])
    assert (await driver.list(), remains.exists()) == ({}, True)
    await open_driver()
    assert not remains.exists()


async def test_a_disk_that_is_nearly_full_leaves_no_capacity(driver, monkeypatch):
    monkeypatch.setattr(process, "MIN_FREE_MIB", 2**40)
    capacity = await driver.capacity()
    assert (capacity.count, "MiB free" in capacity.limit) == (0, True)


@pytest.mark.parametrize(("uid", "warnings"), [(0, 1), (1000, 0)])
async def test_an_agent_that_is_root_is_warned(open_driver, monkeypatch, uid, warnings):
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    with capture_logs() as logs:
        await open_driver()
    assert sum("is root" in entry["event"] for entry in logs) == warnings


async def test_machines_share_a_download_cache_that_no_machines_end_removes(driver, machines):
    [cache] = {driver.localise(Settings("", "", name)).download_cache for name in "ab"}
    assert Path(cache).parent == machines.parent
