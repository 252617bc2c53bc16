"""The life of a runner on EC2, scenario by scenario.

`serve`, boto3, the user data and the guest are real. EC2, DynamoDB and GitHub are stand-ins, and an
instance is a sandbox.
"""

import asyncio
import time
from contextlib import AsyncExitStack

import pytest

from hostler.coordinator.machines.liveness import MIN_SILENCE_S
from tests.fakes.ec2 import ROLE_ID, X64_IMAGE
from tests.support.aws import iam
from tests.support.aws.cloud import LABELS, cloud
from tests.support.machines.sandbox import require_sandbox
from tests.support.waiting import until

WAIT = "until [ -e /tmp/go ]; do sleep 0.05; done"
QUICK_SWEEPS = 'heartbeat = 1\nsweep = "300ms"\norphan_grace = "1s"'


@pytest.fixture
async def start(tmp_path, dynamodb_url):
    async with AsyncExitStack() as stack:

        async def start(pool="", ec2="", *, boot="sandbox", ec2_clock=time.time, **options):
            if boot:
                require_sandbox()
            account = cloud(tmp_path, dynamodb_url, boot=boot, clock=ec2_clock)
            serve = await stack.enter_async_context(account)
            stack.callback(lambda: print(serve.log))
            if 'registration = "token"' in pool:
                serve.use_proxy()
            await serve.open(pool, ec2, **options)
            return serve

        yield start


def go(instance):
    instance.sandbox.path("/tmp/go").touch()


def terminators(serve):
    """Who called TerminateInstances, in order: an instance, or None for the coordinator."""
    issued = serve.ec2.identities.issued
    calls = serve.ec2.calls_to("TerminateInstances")
    return [getattr(issued.get(call.access_key), "instance", None) for call in calls]


async def test_job_queued_with_matching_labels(start):
    serve = await start(ec2='instance_types = ["c7i.large"]\ndisk_gb = 80', boot=None)
    job = serve.queue(labels=LABELS)
    instance, machine_id = await serve.launched()
    assert (instance.type, instance.image.id) == ("c7i.large", X64_IMAGE)
    assert (
        instance.tags["hostler:installation"] == (await serve.get("/api/v1/status"))["installation"]
    )
    assert (await until(lambda: serve.mapping(job)))["instance_id"] == instance.id
    assert (await serve.item(f"machine#{machine_id}"))["status"] == "pending"


async def test_job_queued_with_no_matching_configuration(start):
    serve = await start(boot=None)
    unmatched = serve.queue(labels=["self-hosted", "gpu"])
    await until(lambda: serve.logged("warning", "no pool matches", str(unmatched.id)))
    serve.queue(labels=LABELS)  # once this has its instance, the other has had its chance
    await serve.launched()
    assert (len(await serve.machines()), unmatched.status) == (1, "queued")


async def test_successful_runner_registration(start):
    serve = await start()
    serve.queue(labels=LABELS, held=True)
    instance, machine_id = await serve.launched()
    (runner,) = await until(lambda: serve.listening)
    await serve.stored_as(machine_id, "running")
    assert runner.name.endswith(machine_id)
    assert runner.name.encode() in instance.user_data
    assert not any(
        "jit_config" in str(call.body) and runner.name in str(call.body)
        for call in serve.dynamodb.calls
        if "orders#" in str(call.body)
    )


async def test_registration_failure(start):
    serve = await start("pre_runner_script = '" + WAIT + "'")
    job = serve.queue(labels=LABELS)
    instance, machine_id = await serve.launched()
    serve.github.cancel_job(job)
    serve.github.remove_runner(serve.github.runners[0])  # which voids the config in its user data
    await until(
        lambda: instance.sandbox and instance.sandbox.path("/var/log/user-data.log").exists()
    )
    go(instance)
    assert "failed to register" in (await serve.stored_as(machine_id, "failed"))["reason"]
    assert "has been deleted" in instance.sandbox.path("/var/log/user-data.log").read_text()
    assert terminators(serve)[0] is instance


async def test_job_completes_successfully(start):
    serve = await start()
    job = serve.queue("whoami; sudo -n id -u", WAIT, labels=LABELS)
    instance, machine_id = await serve.launched()
    await until(lambda: job.started_at)
    assert await serve.mapping(job)
    go(instance)
    await serve.finish(job)
    await serve.stored_as(machine_id, "completed")
    await until(lambda: instance.state == "terminated")

    async def unmapped():
        return not await serve.mapping(job)

    await until(unmapped)
    assert {"runner", "0"} <= set(job.log.split())
    assert (terminators(serve)[0], serve.github.runners) == (instance, [])
    assert len(serve.ec2.instances) == 1
    assert iam.denials(serve.ec2, serve.dynamodb, table=serve.table) == []


async def test_job_outlasts_its_mailbox_its_credentials_and_its_metadata_token(start):
    skipped_s = 0
    serve = await start('registration = "token"', ec2_clock=lambda: time.time() + skipped_s)
    job = serve.queue(WAIT, labels=LABELS)
    instance, machine_id = await serve.launched()
    await until(lambda: job.started_at)

    skipped_s = 5 * 24 * 3600  # the longest that GitHub lets a job run
    items = (await serve.call("Scan"))["Items"]
    mailbox = [item for item in items if item["pk"]["S"].endswith(instance.id)]
    assert {item["sk"]["S"] for item in mailbox} == {"orders", "report"}
    for item in mailbox:  # as their time to live would
        await serve.call("DeleteItem", Key={"pk": item["pk"], "sk": item["sk"]})
    await until(lambda: serve.item(f"report#{ROLE_ID}:{instance.id}", "report"), interval=0.1)

    go(instance)
    await serve.finish(job)
    await serve.stored_as(machine_id, "completed")
    await until(lambda: instance.state == "terminated")
    assert len(serve.ec2.instances) == 1


async def test_burst_beyond_the_quota(start):
    serve = await start("max = 20", boot=None)
    serve.ec2.vcpu_quota["on-demand"] = 14
    for _ in range(20):
        serve.queue(labels=LABELS)
    await until(lambda: len(serve.ec2.instances) == 7)
    await until(lambda: serve.logged("a launch fell short", "Service Quotas"))


async def test_job_times_out(start):
    serve = await start('job_timeout = "2s"', timing='heartbeat = 1\nwatchdog = "1h"')
    serve.queue(WAIT, labels=LABELS)
    instance, machine_id = await serve.launched()
    await serve.stored_as(machine_id, "timeout")
    assert not instance.alive
    assert serve.logged("warning", "job_timeout", machine_id)


async def test_instance_stuck_in_provisioning(start):
    serve = await start('boot_timeout = "2s"', boot=None)
    serve.queue(labels=LABELS)
    instance, machine_id = await serve.launched()
    await serve.stored_as(machine_id, "timeout")
    assert not instance.alive
    assert serve.logged("orphan cleanup", "stuck in provisioning", machine_id)


async def test_instance_with_no_job_mapping(start):
    serve = await start(boot=None, timing=QUICK_SWEEPS)
    ours = (await serve.get("/api/v1/status"))["installation"]
    client = await asyncio.to_thread(serve.ec2.client)
    for installation in (ours, "hostler-other1"):
        tags = [{"Key": "hostler:installation", "Value": installation}]
        await asyncio.to_thread(
            client.run_instances,
            ImageId=X64_IMAGE,
            InstanceType="m7i.large",
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )
    orphan, foreign = serve.ec2.instances.values()
    await until(lambda: not orphan.alive)
    assert serve.logged("orphan cleanup", orphan.id)
    assert foreign.alive


async def test_duplicate_webhook_received(start):
    serve = await start(boot=None)
    job = serve.queue(labels=LABELS)
    await serve.launched()
    assert await serve.webhook.send(serve.webhook.build(job, "queued")) == 200
    later = serve.queue(labels=LABELS)  # once this is mapped, the duplicate has had its chance
    await until(lambda: serve.mapping(later))
    assert len(await serve.machines()) == len(serve.ec2.instances) == 2


async def test_with_dynamodb_down_webhooks_get_503_no_job_is_killed_and_all_recovers(start):
    serve = await start(timing='heartbeat = "200ms"\nwatchdog = "200ms"\npoll = "2s"')
    running = serve.queue(WAIT, labels=LABELS)
    instance, machine_id = await serve.launched()
    await until(lambda: running.started_at)
    reason = (await serve.stored_as(machine_id, "running"))["reason"]  # retiring would change it

    serve.dynamodb.down = True
    # Two more seconds let a coordinator that took the outage for silence act on that.
    outlasted_at = time.monotonic() + MIN_SILENCE_S + 2
    refused = serve.queue(labels=LABELS)
    await serve.webhook.settled()
    assert serve.webhook.deliveries[-1].status == 503
    await until(lambda: time.monotonic() > outlasted_at or not instance.alive, timeout=60)
    (machine,) = (await serve.get("/api/v1/machines"))["machines"]
    assert (instance.alive, machine["status"], machine["reason"]) == (True, "running", reason)
    go(instance)
    await serve.finish(running)
    await until(lambda: not instance.alive)

    serve.dynamodb.down = False
    await serve.finish(refused)
    await serve.all_gone()
    assert not any(instance.alive for instance in serve.ec2.instances.values())


async def test_a_set_up_error_shows_in_jobs_and_status_and_is_no_boot_failure(start):
    serve = await start(boot=None)
    serve.ec2.fail("RunInstances", "UnauthorizedOperation", times=100)
    job = serve.queue(labels=LABELS)

    async def explained():
        (pool,) = (await serve.get("/api/v1/status"))["pools"]
        return "SubnetIds" in (pool["obstacle"] or "") and pool

    assert not (await until(explained, interval=0.1))["backing_off"]
    assert "SubnetIds" in (await serve.get(f"/api/v1/jobs/{job.id}"))["explanation"]
    assert len(serve.ec2.calls_to("RunInstances")) == 2  # one for each subnet
