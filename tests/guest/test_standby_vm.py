"""A standby under the real systemd and cloud-init, in a VM. HOSTLER_TEST_CLOUD_INIT=1 runs it."""

import asyncio
import os
import shlex
import shutil
import socket
from contextlib import asynccontextmanager

import pytest

from hostler.agent.drivers.qemu import command, disks, relay, tools
from hostler.guest.protocol import Ending
from tests.guest.rig import JIT, PRELUDE
from tests.support.machines import vm
from tests.support.waiting import until

pytestmark = pytest.mark.system

TIMEOUT_S = 600
GATE = "10.0.2.102:80"
LISTENER = PRELUDE + "MARKS=/var/tmp; listen; job"
# The image has nothing that answers a power button, so the test's hanging up stands for that.
STOP = f"cat </dev/tcp/{GATE.replace(':', '/')}; systemctl poweroff"
SCRIPT = f"""
mkdir -p /opt/runner/bin && cd /opt/runner/bin
echo {shlex.quote(LISTENER)} >Runner.Listener
echo '#!/bin/true' >Runner.Worker
chmod +x Runner.*
systemd-run --no-block bash -c {shlex.quote(STOP)}
"""


pytestmark = [
    pytest.mark.timeout(2 * TIMEOUT_S),
    pytest.mark.skipif(not os.environ.get("HOSTLER_TEST_CLOUD_INIT"), reason="it takes minutes"),
]


@asynccontextmanager
async def boot(folder, found, own, mailbox):
    """Leaving waits for the VM to power off."""
    machine = command.Vm(name="standby", cpus=1, memory_mib=640, mailbox_port=mailbox)
    monitor, theirs = socket.socketpair()
    with monitor, theirs, (folder / "console.log").open("a") as console:
        argv = command.command_line(found, own, machine, theirs.fileno())
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": console, "stderr": console}
        qemu = await asyncio.create_subprocess_exec(
            *argv, cwd=folder, pass_fds=[theirs.fileno()], **streams
        )
        try:
            async with asyncio.timeout(TIMEOUT_S):
                yield
                await qemu.wait()
        finally:
            if qemu.returncode is None:
                qemu.kill()
                await qemu.wait()


async def test_it_is_shut_down_in_good_order_and_its_unit_brings_it_back_for_a_job(box, tmp_path):
    def last():
        return max(box.mailbox.reports, key=lambda report: report.seq, default=None)

    callers = asyncio.Queue()
    async with await asyncio.start_server(lambda _, w: callers.put_nowait(w), "127.0.0.1") as gate:
        image, own = vm.debian("cloud-init", vm.forward(GATE, gate.sockets[0].getsockname()[1]))
        found = tools.find_tools(own)
        box.change(mailbox_url=f"http://{command.mailbox_address(own)}/machines/m1")
        slow = {"boot_timeout_s": TIMEOUT_S, "heartbeat_s": 5, "watchdog_s": 5}
        data = box.user_data(None, pre_runner_script=SCRIPT, **slow)
        disks.make_overlay(found, tmp_path, disks.probe(found, image), disk_gb=2)
        disks.make_seed(found, tmp_path, "standby", data)
        shutil.copy(relay.__file__, tmp_path / command.RELAY)
        machine = tmp_path, found, own, box.mailbox.server.server_port

        box.mailbox.order(standby=True, wait_s=TIMEOUT_S)
        async with boot(*machine):
            await until(lambda: last() and (last().prepared or last().ending), timeout=TIMEOUT_S)
            assert not last().ending, last()
            (await callers.get()).close()
        assert (last().prepared, last().ending) == (True, None)

    async with boot(*machine):
        await until(lambda: last().resumed and last().signal, timeout=TIMEOUT_S)
        box.mailbox.order(runner=JIT)
    assert (last().resumed, last().ending) == (True, Ending.JOB_DONE), last()
