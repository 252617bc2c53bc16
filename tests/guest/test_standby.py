"""A guest that is prepared, shut down, and restarted as its unit's file says."""

import asyncio
import subprocess
from contextlib import asynccontextmanager

import pytest

from hostler.guest.protocol import Ending
from tests.guest.rig import JIT
from tests.support.machines import systemd
from tests.support.programs import require
from tests.support.waiting import until

STANDBY, SECOND_BOOT = "hostler-standby.service", "hostler-second-boot.service"


def last(box):
    return max(box.mailbox.reports, key=lambda report: report.seq)


@asynccontextmanager
async def prepared(box, **profile):
    systemd.install(box.sandbox)
    data = box.user_data(None, pre_runner_script="echo ran >>/var/tmp/script", **profile)
    box.mailbox.order(standby=True, wait_s=1000)
    async with box.sandbox, asyncio.timeout(30):
        await box.sandbox.run_user_data(data)
        await until(lambda: box.mailbox.reports and last(box).prepared)
        yield


@asynccontextmanager
async def started(box):
    """It must end by powering off."""
    async with box.sandbox, asyncio.timeout(30):
        booting = asyncio.create_task(systemd.boot(box.sandbox))
        yield
        await booting
        assert box.calls("poweroff") == [["-f"]], box.sandbox.output


async def test_it_outlives_a_stop_and_runs_a_job_without_preparing_again(box):
    require("systemd-analyze")
    async with prepared(box):
        await box.sandbox.shut_down()
    assert not box.calls("poweroff")
    assert not last(box).ending
    ((name, unit),) = systemd.enabled(box.sandbox).items()
    assert name == STANDBY
    check = ["systemd-analyze", "verify", "--man=no", unit]
    verified = await asyncio.to_thread(subprocess.run, check, capture_output=True, text=True)
    assert (verified.returncode, STANDBY in verified.stderr) == (0, False), verified.stderr

    async with started(box):
        await until(lambda: last(box).resumed and last(box).signal and last(box).orders_seq)
        assert systemd.enabled(box.sandbox).keys() == {SECOND_BOOT}
        box.mailbox.order(runner=JIT)
    assert (last(box).ending, last(box).prepared) == (Ending.JOB_DONE, False)
    assert box.sandbox.path("/var/tmp/script").read_text() == "ran\n"


async def test_started_with_no_coordinator_it_ends_itself_whatever_its_old_orders_allowed(box):
    clock = box.stop_clock()
    async with prepared(box, boot_timeout_s=100):
        await box.sandbox.shut_down()
    async with started(box):
        await until(lambda: last(box).resumed and last(box).signal and last(box).orders_seq)
        clock.step(110)
    assert (last(box).resumed, last(box).ending) == (True, Ending.EXPIRED)


async def test_a_guest_that_cannot_restart_powers_off(box):
    async with prepared(box):
        await box.sandbox.shut_down()
    box.sandbox.write("/var/lib/hostler/guest.pyz", "not a program")
    async with started(box):
        pass


@pytest.mark.parametrize(
    ("orders", "ending", "unit"),
    [
        ({"runner": JIT}, Ending.JOB_DONE, SECOND_BOOT),
        ({"standby": True, "wait_s": 0}, Ending.EXPIRED, STANDBY),
    ],
)
async def test_one_that_is_never_stopped_takes_a_job_or_ends_itself(box, orders, ending, unit):
    async with prepared(box):
        box.mailbox.order(**orders)
        await box.sandbox.wait()
    assert last(box).ending == ending
    assert systemd.enabled(box.sandbox).keys() == {unit}


async def test_without_systemd_it_says_why_it_cannot_be_one(box):
    data = box.user_data(None)
    box.mailbox.order(standby=True)
    async with box.sandbox, asyncio.timeout(30):
        await box.sandbox.run_user_data(data)
    assert "needs systemd" in last(box).detail
