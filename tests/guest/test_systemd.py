"""The guest under systemd, whose systemd-run is a stand-in here."""

import asyncio
import subprocess

import pytest

from hostler.guest.protocol import Ending
from tests.support.machines import systemd
from tests.support.programs import require
from tests.support.waiting import until

SECOND_BOOT = "/etc/systemd/system/hostler-second-boot.service"


@pytest.fixture
def machine(box):
    systemd.install(box.sandbox)
    return box


async def test_the_user_data_returns_while_the_guest_goes_on_to_end_the_machine(machine):
    require("systemd-analyze")
    sandbox = machine.sandbox
    script = 'until [ -e /tmp/booted ]; do sleep 0.05; done; [ -z "$NOTIFY_SOCKET" ]'
    async with sandbox, asyncio.timeout(30):
        assert await sandbox.run_user_data(machine.user_data(pre_runner_script=script)) == 0
        assert not machine.calls("poweroff")
        sandbox.path("/tmp/booted").touch()
        await until(lambda: not sandbox.running)
    assert "ending (job_done)" in sandbox.output

    wanted = sandbox.path(SECOND_BOOT.replace("system/", "system/multi-user.target.wants/"))
    assert str(wanted.readlink()) == SECOND_BOOT
    check = ["systemd-analyze", "verify", "--man=no", sandbox.path(SECOND_BOOT)]
    assert (await asyncio.to_thread(subprocess.run, check)).returncode == 0


async def test_where_systemd_refuses_the_unit_the_guest_runs_all_the_same(machine):
    machine.sandbox.add_program("systemd-run", "exit 1")
    assert (await machine.run()).ending == Ending.JOB_DONE
    assert "could not become a unit" in machine.sandbox.output


async def test_a_guest_that_cannot_start_in_its_unit_or_outside_still_powers_off(machine):
    machine.sandbox.write("/run/hostler-guest", "in the way")
    assert await machine.run() is None
