"""The guest over the stand-ins for GitHub and its runner."""

import asyncio
import os
import signal

import pytest

from hostler.demo.github import GitHub
from hostler.demo.runner import archive, install
from hostler.guest.protocol import Download, Ending, RunnerOrder, Signal
from tests.guest.mail.server import TOKEN
from tests.support.github.proxy import GITHUB_URL, Proxy
from tests.support.runners import call, jit_config
from tests.support.waiting import until


@pytest.fixture
async def github():
    async with GitHub() as github:
        github.add_repository("acme/api")
        yield github


@pytest.fixture
def register_by_token(rig, github):
    async def run(*labels):
        token = (await call(github, "POST", "registration-token"))["token"]
        install(rig.runner_dir)
        order = RunnerOrder("r1", token=token, url=f"{GITHUB_URL}/acme", labels=labels)
        rig.run(order, env={"http_proxy": proxy.url})
        return token

    with Proxy(github.port) as proxy:
        yield run


async def run(rig, github, **profile):
    install(rig.runner_dir)
    rig.run(RunnerOrder("r1", jit_config=await jit_config(github, "r1")), **profile)


async def ended(rig):
    return await asyncio.to_thread(rig.ended)


async def test_a_downloaded_runner_runs_a_job(rig, github, each_python):
    github.offer_download(archive())
    job = github.queue_job("acme/api", ["linux"], ["echo hello from ${GH_OWNER-nobody}; env"])
    rig.boot(env={"GH_OWNER": "acme"})
    platform = (await asyncio.to_thread(rig.reported, signal=Signal.UD_OK)).needs_runner
    listing = await call(github, "GET", "downloads")
    (listed,) = [each for each in listing if f"{each['os']}-{each['architecture']}" == platform]
    download = Download(
        *map(listed.get, ("download_url", "sha256_checksum", "temp_download_token"))
    )
    order = RunnerOrder("r1", jit_config=await jit_config(github, "r1"), download=download)
    rig.mailbox.order(runner=order)

    assert (await ended(rig)).ending == Ending.JOB_DONE
    assert (job.conclusion, github.runners) == ("success", [])
    assert "hello from nobody" in job.log
    assert "INSTANCE_ID" not in job.log
    assert not [each for each in (TOKEN, order.jit_config, download.token) if each in job.log]


async def test_a_runner_registered_by_token_runs_a_job(rig, github, each_python, register_by_token):
    job = github.queue_job("acme/api", ["linux", "big"], ["env; false"])
    token = await register_by_token("linux", "big")
    assert (await ended(rig)).ending == Ending.JOB_DONE
    assert (job.conclusion, job.runner_name, github.runners) == ("failure", "r1", [])
    assert token not in job.log


async def test_a_runner_updates_itself_and_then_runs_a_job(rig, github, register_by_token):
    github.broker.latest_version = "9.0.0"
    job = github.queue_job("acme/api", ["linux"], ["true"])
    await register_by_token("linux")
    assert (await ended(rig)).ending == Ending.JOB_DONE
    assert "Current runner version: '9.0.0'" in job.uploaded_log


async def test_a_deprecated_version_is_named(rig, github):
    github.broker.minimum_version = "9.0.0"
    await run(rig, github)
    last = await ended(rig)
    assert (last.signal, last.ending) == (Signal.UD_REG_FAILED, Ending.FAILED)
    assert "version is deprecated" in last.detail


async def test_github_sees_a_job_that_timed_out_as_failed(rig, clock, github):
    job = github.queue_job("acme/api", ["linux"], ["echo begun; sleep 1000"])
    await run(rig, github, job_timeout_s=60)
    await until(lambda: "begun" in job.log and rig.mailbox.reports[-1].busy)
    clock.step(60)
    assert (await ended(rig)).ending == Ending.JOB_TIMEOUT
    assert job.conclusion == "failure"


async def test_github_sees_a_forced_removal_as_a_failure(rig, github):
    job = github.queue_job("acme/api", ["linux"], ["echo begun; sleep 1000"])
    await run(rig, github)
    await until(lambda: "begun" in job.log)
    os.killpg(rig.process.pid, signal.SIGTERM)
    assert (await ended(rig)).ending == Ending.STOPPED
    assert job.conclusion == "failure"
