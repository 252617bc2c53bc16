"""What the tests of the two drivers that hand user data over have in common."""

import asyncio
import time

from hostler.agent.daemon.host import hosting
from hostler.agent.doctor import driver_check
from hostler.core.checks import Check, ok
from hostler.core.model.settings import Network
from hostler.demo.github import GitHub
from hostler.doctor import checks
from hostler.guest.bundle import build_bundle, render_user_data
from hostler.guest.protocol import Orders, RunnerOrder, Signal
from hostler.guest.settings import Settings
from hostler.providers.agents.local_agent import linked
from hostler.providers.agents.provider import AgentsProvider
from tests.agent.drivers.bench import PROFILE
from tests.agent.rig import INSTALLATION, gone, hear, start
from tests.support.runners import jit_config

LASTING = "exec sleep 600"


def user_data(driver, url="https://127.0.0.1:9/machines/a"):
    """The real thing, and the URL of its mailbox, which is not there."""
    settings = driver.localise(Settings("0f", "", "a", url, mailbox_cert="none"))
    return render_user_data(settings), settings.mailbox_url


async def diagnose(settings, state_dir):
    """Return what `doctor` finds of the driver."""

    async def fine():
        return ok("")

    folder = Check("folder", "", fine)
    findings = await checks.run([folder, driver_check(settings, Network(), state_dir, folder)], 60)
    return findings[-1]


async def abandon(task):
    task.cancel()
    await asyncio.wait([task])


async def run_job(settings, state_dir, step):
    """Run one job under a real agent. Return it, and the event of its machine's end."""
    bundle = build_bundle(PROFILE)
    provider = AgentsProvider(INSTALLATION, lambda pool: bundle, time.time)
    async with (
        GitHub() as github,
        hosting(settings, Network(), INSTALLATION, state_dir) as daemon,
        linked(provider, "local", daemon),
    ):
        github.add_repository("acme/api")
        job = github.queue_job("acme/api", ["linux"], [step])
        instance = await start(provider, "a")
        report = await hear(provider, lambda report: report.signal)
        assert report.signal is Signal.UD_OK, report
        await provider.send(instance, Orders(1, 60, RunnerOrder("r", await jit_config(github))))
        return job, await gone(provider)
