"""`hostler serve` as a process, with real guests whose jobs really execute."""

import asyncio
import base64
import random
import signal
import sqlite3
from contextlib import closing

import psutil

from hostler.demo.runner import archive
from tests.support.github.openapi import violations
from tests.support.serve import ON_DEMAND, SECRET, TOKEN
from tests.support.waiting import until

FIXED = '[[runners]]\nname = "fixed"\nlabels = ["self-hosted", "fixed"]\ncount = 2\n'
QUICK = '[timing]\nsweep = "300ms"\norphan_grace = "1s"\nheartbeat = "500ms"\nwatchdog = "200ms"\n'


def gate(serve, name="go"):
    """A file, and a step that waits for it."""
    path = serve.folder / name
    return path, f"while [ ! -e '{path}' ]; do sleep 0.05; done"


async def test_a_job_runs_for_one_call_and_leaves_nothing(serve):
    script = "pre_runner_script = 'echo $GH_OWNER > \"$INSTANCE_ID\"'"
    serve.configure(ON_DEMAND + script)
    await serve.start()
    await until(lambda: sum("/runs" in call.path for call in serve.github.requests) == 3)
    await serve.finish(serve.queue())  # The first job also has the runner's release read.
    await serve.all_gone()
    serve.github.requests.clear()

    job = serve.queue("echo answer $((6 * 7))", "env", "setsid sleep 600 >/dev/null 2>&1 &")
    await serve.finish(job)
    await serve.all_gone()
    assert "answer 42" in job.log
    assert "GH_OWNER=" not in job.log
    # The runner group is read again too, but "not modified" costs no quota.
    calls = [call for call in serve.github.requests if not call.path.endswith("/runner-groups")]
    assert [call.path for call in calls] == ["/orgs/acme/actions/runners/generate-jitconfig"]
    (machine,) = [each for each in await serve.machines() if each["job_id"] == job.id]
    assert (machine["status"], machine["runner_name"]) == ("completed", job.runner_name)
    jit_config = calls[0].reply["encoded_jit_config"]
    for secret in (serve.github.token, SECRET, TOKEN, jit_config[:100]):
        assert secret not in job.log + serve.log


async def test_a_fixed_pool_and_polling_need_no_webhook(serve):
    serve.configure(FIXED, ON_DEMAND, '[timing]\npoll = "300ms"', github={"webhook_secret": None})
    await serve.start()
    await until(lambda: len(serve.listening) == 2)
    await serve.finish(serve.queue(), *(serve.queue(labels=["fixed"]) for _ in range(3)))
    await until(lambda: len(serve.listening) == 2)
    assert {delivery.status for delivery in serve.webhook.deliveries[:4]} == {401}
    pools = [machine["pool"] for machine in await serve.machines()]
    assert (pools.count("fixed"), pools.count("linux")) == (5, 1)


async def test_an_app_with_several_scopes_groups_tokens_and_a_download(serve, shared_data):
    github, app = serve.github, serve.github.add_app()
    github.add_repository("other/site")
    github.add_runner_group("acme", "Builders")
    github.offer_download(archive())
    serve.env["KEY"] = base64.b64encode(app.private_key.encode()).decode()
    serve.use_proxy()
    serve.configure(
        '[agent]\ndriver = "process"\nprocess.expose_secrets = true\nslots = 4',
        ON_DEMAND + 'runner_group = "builders"\nregistration = "token"',
        github={
            "token": None,
            "app_id": app.id,
            "private_key": "${KEY}",
            "scope": ["acme", "other/site"],
        },
    )
    await serve.start()
    jobs = serve.queue(), serve.queue(repository="other/site")
    await serve.finish(*jobs)
    await serve.all_gone()
    placed = [(job.runner.scope, job.runner.group.name) for job in jobs]
    assert placed == [("acme", "Builders"), ("other/site", "Default")]
    # Our subset of the description leaves out the listings of hooks.
    described = [call for call in github.requests if not call.path.endswith("/hooks")]
    assert violations(shared_data, described) == []


async def test_a_running_job_survives_kill_9_and_a_queued_one_runs(serve):
    serve.configure(ON_DEMAND + "max = 1")
    await serve.start()
    go, wait = gate(serve)
    running = serve.queue(wait)
    await until(lambda: running.started_at)
    stored = serve.queue()
    await serve.webhook.settled()
    await serve.kill()
    serve.github.fail("GET", "/runs", 502, times=1000)  # so only the disk can know of that job

    await serve.start()

    async def still_busy():
        return [machine["busy"] for machine in await serve.machines()] == [True]

    await until(still_busy, timeout=10)
    go.touch()
    await serve.finish(running, stored)
    await serve.all_gone()
    assert len(await serve.machines("completed")) == 2


async def test_kill_9_at_any_moment_loses_no_job_and_leaks_nothing(serve):
    serve.configure(ON_DEMAND + 'idle_timeout = "1s"', QUICK + 'poll = "1s"')
    rng, jobs = random.Random(1), []
    for lines in rng.sample(range(1, 16), 4):
        await serve.start()
        target = serve.log.count("\n") + lines
        jobs += [serve.queue("sleep 0.3") for _ in range(2)]
        await until(lambda target=target: serve.log.count("\n") >= target, interval=0.002)
        await serve.kill()
    await serve.start()
    await serve.finish(*jobs)
    await serve.all_gone()


async def test_machines_end_themselves_with_the_coordinator_stopped(serve):
    serve.configure(ON_DEMAND)
    await serve.start()
    go, wait = gate(serve)
    job = serve.queue(wait)
    await until(lambda: job.started_at)
    serve.process.send_signal(signal.SIGTERM)
    assert await serve.process.wait() == 0
    go.touch()
    await serve.finish(job)
    await until(lambda: not serve.processes(), interval=0.1)


async def test_a_job_survives_the_death_of_its_guest(serve):
    serve.configure(ON_DEMAND, QUICK)
    await serve.start()
    go, wait = gate(serve)
    job = serve.queue(wait)
    await until(lambda: job.started_at)
    guests = [p for p in serve.processes() if "start.py" in " ".join(p.info["cmdline"])]
    assert len(guests) == 2  # the guest and its watchdog
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in guests:
            process.send_signal(signal_number)
    await asyncio.to_thread(psutil.wait_procs, guests, 1)

    async def noticed():
        return "heartbeat" in (await serve.machines())[0]["reason"]

    await until(noticed, interval=0.2)
    go.touch()
    await serve.finish(job)
    await serve.all_gone()


async def test_a_job_past_its_timeout_is_ended(serve):
    serve.configure(ON_DEMAND + 'job_timeout = "5s"')
    await serve.start()
    job = serve.queue("sleep 600")
    await until(lambda: serve.machines("timeout"))
    await serve.all_gone()
    assert await until(lambda: job.conclusion) == "failure"


async def test_a_failing_script_is_shown_backed_off_and_recovered_from(serve):
    mirror, _ = gate(serve, "mirror")
    script = f"pre_runner_script = \"test -e '{mirror}' || {{ echo no mirror; exit 3; }}\""
    serve.configure(ON_DEMAND + script)
    await serve.start()
    job = serve.queue()
    failed = (await until(lambda: serve.machines("failed")))[0]
    assert "pre-runner script" in failed["reason"]
    assert "no mirror" in failed["log"]
    assert (await serve.get("/api/v1/status"))["pools"][0]["backing_off"]
    mirror.touch()
    await serve.finish(job)
    await serve.all_gone()


async def test_a_runner_that_github_refuses_for_its_version_is_named_as_that(serve):
    serve.github.broker.minimum_version = "9.0.0"
    serve.configure(ON_DEMAND)
    await serve.start()
    job = serve.queue()
    failed = (await until(lambda: serve.machines("failed")))[0]
    assert "version" in failed["reason"]
    serve.github.cancel_job(job)
    await until(lambda: failed["runner_name"] not in [r.name for r in serve.github.runners])


async def test_a_lost_store_leaves_orphans_that_go_without_harm_to_their_jobs(serve):
    serve.configure(ON_DEMAND + "warm = 1", QUICK)
    await serve.start()
    go, wait = gate(serve)
    job = serve.queue(wait)
    await until(lambda: job.started_at and serve.listening)
    await serve.kill()
    with closing(sqlite3.connect(serve.folder / ".hostler/hostler.db")) as db, db:
        db.execute("DELETE FROM records")

    serve.configure(ON_DEMAND, QUICK)
    await serve.start()
    await until(lambda: serve.github.runners == [job.runner])
    go.touch()
    await serve.finish(job)
    await serve.all_gone()
    assert "orphan cleanup" in serve.log
