"""What cleaning removes and keeps. Root cleans only in a sandbox, where Docker is a stand-in."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil
import pytest

from hostler.guest.cleaning.cleaner import is_low
from hostler.guest.protocol import Ending, Signal
from tests.guest.boxed import prepare_image
from tests.guest.rig import JIT, PRELUDE
from tests.support.programs import require
from tests.support.waiting import until

ONCE = replace(JIT, reuse=True)
GIB = 1 << 30

LITTER = """
mkdir -p _work/api/api/locked _work/_tool/node _work/_temp _diag
touch _work/api/api/locked/file _work/_tool/node/20 _diag/Worker.log
touch .runner .runner_migrated .credentials .credentials_rsaparams .credentials_migrated
chmod 0 _work/api/api/locked
ln -s "$OUTSIDE" _work/link; ln -s "$OUTSIDE" _work/api/api/link
echo EVIL=1 >>.env; ln -s "$OUTSIDE/precious" .path
"""
# Each of its objects is a file, named by its id.
DOCKER = """
case $1 in version) exit;; ps | rm) kind=container;; *) kind=$1; shift;; esac
cd /run/docker/$kind || exit
if [ $1 != rm ]; then ls; else for id; do rm -f -- "$id"; done; fi
"""


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def run_and_release(rig, worker, **profile):
    rig.listener("listen; job", worker)
    rig.run(ONCE, **profile)
    rig.reported(jobs=1, busy=False)
    rig.mailbox.order(release=1)


@pytest.fixture
def outside(rig, tmp_path):
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "precious").write_text("kept")
    rig.env["OUTSIDE"] = str(folder)
    yield folder
    assert (folder / "precious").read_text() == "kept"


def test_a_jobs_files_go_and_the_tool_cache_stays(rig, outside, each_python):
    (rig.home / "tmp").mkdir(parents=True)
    rig.env["TMPDIR"] = str(rig.home / "tmp")
    run_and_release(
        rig,
        LITTER + 'touch "$TMPDIR/jobs"',
        pre_runner_script='echo LANG=C >.env; touch "$TMPDIR/scripts"',
        cleanup_script=PRELUDE + 'mark cleanup "$INSTANCE_ID $(ls _work)"',
    )
    rig.reported(signal=Signal.UD_REMOVE_REG_OK)
    assert sorted(path.name for path in rig.runner_dir.iterdir()) == [".env", "_work", "bin"]
    assert tree(rig.runner_dir / "_work") == ["_tool", "_tool/node", "_tool/node/20"]
    assert (rig.runner_dir / ".env").read_text() == "LANG=C\n"
    assert tree(rig.home / "tmp") == ["scripts"]
    assert rig.marked("cleanup") == "i-1 _tool"


@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux")
def test_strays_go_while_daemons_and_all_that_is_the_hosts_stay(rig, outside, each_python):
    rig.env |= {"TMPDIR": str(outside), "PATH": f"{outside}:{rig.env['PATH']}"}
    (outside / "docker").write_text(PRELUDE + "mark docker")
    (outside / "docker").chmod(0o755)
    daemon = "(await begun; sleep 100 & mark child $!; wait) & mark daemon $!"
    strays = '(setsid sleep 100 & mark left $!); sleep 100 & mark stayed $!; touch "$TMPDIR/x"'
    rig.listener("listen; job", f"mark begun; {strays}; await child")
    rig.run(ONCE, pre_runner_script=PRELUDE + daemon, docker=True)
    rig.reported(jobs=1, busy=False)
    processes = [rig.marked_process(name) for name in ("daemon", "child", "left", "stayed")]
    with psutil.Popen(["sleep", "100"]) as bystander:
        rig.mailbox.order(release=1)
        rig.reported(signal=Signal.UD_REMOVE_REG_OK)
        assert bystander.poll() is None
        bystander.kill()
    rig.heartbeats(1)
    assert [each.is_running() for each in processes] == [True, True, False, False]
    assert ((outside / "x").exists(), rig.has_mark("docker")) == (True, False)


@pytest.mark.parametrize("linked_by", ["job", "operator"])
def test_a_workspace_that_leads_out_of_the_machine_is_not_entered(rig, outside, linked_by):
    link = 'ln -s "$OUTSIDE" _work'
    worker, script = (link, "") if linked_by == "job" else ("true", link)
    run_and_release(rig, worker, pre_runner_script=script)
    last = rig.ended()
    assert (last.signal, last.ending) == (Signal.UD_REMOVE_REG_FAILED, Ending.FAILED)
    assert "_work leads" in last.detail


@pytest.mark.parametrize(
    ("free_gib", "total_gib", "low"),
    [(1.8, 60, True), (6, 200, True), (60, 2000, False), (2, 8, False), (0.5, 8, True)],
)
def test_a_disk_is_low_by_share_and_size_together(free_gib, total_gib, low):
    assert is_low(free_gib * GIB, total_gib * GIB) is low


@asynccontextmanager
async def after_a_job(box, worker, mount=(), **profile):
    prepare_image(box.sandbox, worker=worker)
    async with box.sandbox, asyncio.timeout(30):
        if mount:
            await in_mounts_of(box.sandbox, *mount)
        boot = asyncio.create_task(box.sandbox.run_user_data(box.user_data(ONCE, **profile)))
        await until(lambda: any(each.jobs and not each.busy for each in box.mailbox.reports))
        yield
    await boot


async def released(box):
    box.mailbox.order(release=1)
    return await until(lambda: next((r for r in box.mailbox.reports if r.released or r.ending), 0))


async def in_mounts_of(sandbox, *argv):
    """Its root may not mount, so we do that for it."""
    process = await asyncio.create_subprocess_exec(
        require("nsenter"), "--mount", "--target", str(sandbox._pid), *argv
    )
    assert await process.wait() == 0


async def test_roots_leftovers_and_containers_go_and_the_systems_stay(box):
    sandbox, old, new = box.sandbox, "a" * 64, "b" * 64
    sandbox.add_program("dockerd")
    sandbox.add_program("docker", DOCKER)
    for kind in ("container", "network", "volume"):
        sandbox.write(f"/run/docker/{kind}/{old}", "")
    sandbox.write("/home/precious", "kept")
    sandbox.write("/tmp/systems", "")
    job = f"""OUTSIDE=/home; {LITTER}
        mkdir ~/.cache; touch ~/.cache/pip /tmp/jobs /dev/shm/jobs
        sudo sh -c 'mkdir -m 700 _work/api/root /tmp/roots; touch _work/api/root/file
            cd /run/docker; touch container/{new} network/{new} volume/{new} volume/named
            setsid sleep 101 >/dev/null 2>&1 &'
        (setsid sleep 102 &)
    """
    script = "(setsid sleep 100 &); echo LANG=C >.env"
    sleepers = "cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -o 'sleep 10[0-9]' | sort"
    async with after_a_job(box, job, docker=True, pre_runner_script=script):
        assert (await sandbox.run(sleepers)).stdout.split()[1::2] == ["100", "101", "102"]
        assert (await released(box)).signal == Signal.UD_REMOVE_REG_OK
        assert (await sandbox.run(sleepers)).stdout == "sleep 100\n"
        left = await sandbox.run("ls -A /dev/shm; stat -c %U /opt/runner/.env")
        assert left.stdout == "runner\n"
    assert tree(sandbox.path("/opt/runner/_work")) == ["_tool", "_tool/node", "_tool/node/20"]
    assert tree(sandbox.path("/tmp")) == ["systems"]
    assert tree(sandbox.path("/home/runner/.cache")) == ["pip"]
    assert sandbox.path("/home/precious").read_text() == "kept"
    files = [path.name for path in sandbox.path("/run/docker").glob("*/*")]
    assert sorted(files) == [old, old, old, "named"]
    assert "image" not in json.dumps(box.calls("docker"))


@pytest.mark.parametrize("unmounts", [True, False])
async def test_a_mount_in_the_workspace_is_unmounted_and_never_entered(box, unmounts):
    sandbox, mount = box.sandbox, "/opt/runner/_work/a b"
    sandbox.write("/home/data/precious", "kept")
    sandbox.add_program("umount", "until [ -e /run/done ]; do sleep 0.02; done")
    async with after_a_job(box, f"mkdir -p '{mount}'"):
        await in_mounts_of(sandbox, "/bin/mount", "--no-mtab", "--bind", "/home/data", mount)
        report = asyncio.create_task(released(box))
        (arguments,) = await until(lambda: box.calls("umount"))
        if unmounts:
            real = f"import ctypes; assert not ctypes.CDLL(None).umount2({mount.encode()}, 2)"
            await in_mounts_of(sandbox, psutil.Process().exe(), "-c", real)
        sandbox.write("/run/done", "")
        last = await report
    assert arguments[-1] == mount
    assert last.signal == (Signal.UD_REMOVE_REG_OK if unmounts else Signal.UD_REMOVE_REG_FAILED)
    assert sandbox.path(mount).exists() != unmounts
    assert sandbox.path("/home/data/precious").read_text() == "kept"


async def test_low_disk_retires_the_machine_with_a_reason(box):
    box.sandbox.path("/opt/runner/_work").mkdir()
    disk = ("/bin/mount", "--no-mtab", "-ttmpfs", "-osize=1m", "disk", "/opt/runner/_work")
    job = "mkdir _work/_tool; head -c 992K /dev/zero >_work/_tool/big"
    async with after_a_job(box, job, disk):
        last = await released(box)
    assert (last.signal, last.ending) == (Signal.UD_REMOVE_REG_FAILED, Ending.STOPPED)
    assert last.detail == "its disk has only 3% free"
