"""Real `serve` and `agent run` processes start on released state, and carry on with its work."""

import asyncio
import hashlib
import json
from contextlib import suppress

import aiohttp
import psutil
import pytest

from tests.fakes.ec2 import TEMPLATE
from tests.released import recorded, surface
from tests.support.agent import Agent
from tests.support.aws.cloud import LABELS, cloud
from tests.support.machines.sandbox import require_sandbox
from tests.support.serve import free_port
from tests.support.waiting import until

HOST = recorded.document("host/expected.json")
EC2 = 'instance_types = ["c7i.large"]\ndisk_gb = 80\ntags = { team = "ci" }'
POOLS = """
[[pools]]
name = "linux"
labels = ["self-hosted", "linux"]

[[pools]]
name = "paused"
labels = ["paused"]
warm = "auto"
"""


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


async def once(serve, path, **fields):
    """A record from the API, once it has these values."""

    async def matching():
        with suppress(aiohttp.ClientResponseError):
            record = await serve.get(f"/api/v1/{path}")
            return record | fields == record and record

    return await until(matching, interval=0.1)


@pytest.fixture
async def host(serve):
    """A released host, with its ports moved to free ones and a stand-in for its guest's process."""
    agent = Agent(serve, HOST["name"])
    state = agent.folder / ".hostler"
    recorded.restore_folder("host/state_dir.json", state)
    url, port = f"https://127.0.0.1:{serve.port}", free_port()
    edit(state / "membership.json", lambda it: it | {"address": it["address"] | {"url": url}})
    edit(state / "agent/mailbox.json", lambda it: it | {"port": port})
    agent.mailbox = f"http://127.0.0.1:{port}/machines/{HOST['instance']}"

    agent.machine = state / "agent/process/machines" / HOST["instance"]
    session = agent.machine / "session.json"
    env = {"HOSTLER_MACHINE": json.loads(session.read_text())["marker"]}
    agent.guest = await asyncio.create_subprocess_exec(
        "/bin/sleep", "120", env=env, cwd=agent.machine / "home", start_new_session=True
    )
    edit(session, lambda it: it | {"session_id": agent.guest.pid})
    yield agent
    if agent.process:
        await agent.kill()
        print(agent.log)
    for guest in agent.guests():
        with suppress(psutil.Error):
            guest.kill()
    await agent.guest.wait()


async def test_a_coordinator_on_sqlite_and_its_host_carry_on(serve, host):
    recorded.restore_sqlite(serve.folder / ".hostler")
    serve.configure_for_agents('[timing]\npoll = "200ms"', POOLS)
    await serve.start()
    await host.start()

    # The host is still a member, and what operators decided still holds.
    await host.shows(used=2)
    status = await serve.get("/api/v1/status")
    assert status["installation"] == HOST["installation"]
    assert [pool["name"] for pool in status["pools"] if pool["paused"]] == ["paused"]
    assert status["pools"][1]["forecast"]["boot_s"] == 47.5
    hosts = await serve.get("/api/v1/agents")
    assert {row["name"]: row["draining"] for row in hosts["agents"]} == {"one": False, "two": True}
    assert [token["name"] for token in hosts["tokens"]] == ["invited"]
    await once(serve, "jobs/9100", status="completed", name="deploy")  # from the inbox

    # The running machine is adopted, and its token still opens its mailbox.
    headers = {"Authorization": f"Bearer {HOST['mailbox_token']}"}
    report = {"seq": 99, "signal": "UD_REG_OK", "runner_name": HOST["runner"], "jobs": 1}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as guest:
        async with guest.get(f"{host.mailbox}/bundle") as reply:
            assert hashlib.sha256(await reply.read()).hexdigest() == HOST["bundle_sha256"]
        await once(serve, f"machines/{HOST['machine']}", status="running", busy=True)
        assert host.guest.returncode is None
        await guest.put(f"{host.mailbox}/report", json=report | {"ending": "job_done"})
    await once(serve, f"machines/{HOST['machine']}", status="completed")
    await until(lambda: host.guest.returncode is not None and not host.machine.exists())

    # Of the two unanswered launches, the ledger has one's answer, and the other makes its machine.
    refused = await once(serve, "machines/refused-1", status="retired")
    assert "the disk is full" in refused["reason"]
    job = serve.queue()
    await serve.finish(job)
    await once(serve, f"jobs/{job.id}", status="completed", machine_id="replayed-1")
    assert "Traceback" not in serve.log + host.log


async def test_every_metric_and_label_is_still_there(serve):
    serve.configure(POOLS)
    await serve.start()
    job = serve.queue()
    await serve.finish(job)
    await once(serve, f"jobs/{job.id}", status="completed")
    for route, name in {"/metrics": "metrics", "/metrics/replica": "replica-metrics"}.items():
        assert recorded.lines(f"{name}.txt") - surface.metrics(await serve.get(route)) == set()


async def test_a_replayed_ec2_launch_boots_a_released_guest_that_runs_a_job(tmp_path, dynamodb_url):
    require_sandbox()
    expected = recorded.document("dynamodb/expected.json")
    sent = recorded.document("dynamodb/run_instances.json")
    (launch,) = (each for each in expected["launch"] if each["pool"] == "cloud")
    async with cloud(tmp_path, dynamodb_url, boot="sandbox") as serve:
        try:
            await recorded.restore_table(serve.call)
            serve.ec2.templates[TEMPLATE].id = sent["LaunchTemplate"]["LaunchTemplateId"]
            await serve.open("max = 1", EC2)

            # EC2 would make a second instance for a replay with another token.
            replay, *_ = await until(lambda: serve.ec2.calls_to("RunInstances"))
            assert recorded.losses(sent, replay.params) == []
            await once(serve, "jobs/9100", status="completed", name="deploy")  # from the inbox
            await once(serve, "machines/pending-1", log="no such package\n")  # from its mailbox

            job = serve.queue(labels=LABELS)
            await serve.finish(job)
            await once(serve, f"jobs/{job.id}", status="completed", machine_id=f"{launch['id']}-1")
            assert "Traceback" not in serve.log
        finally:
            print(serve.log)
