"""The fake EC2 behaves as AWS documents, and its sandbox keeps a guest's doings inside."""

import asyncio
import dataclasses
import pwd
import sys
import uuid
from pathlib import Path

import aiohttp
import psutil
import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from tests.fakes.ec2 import ARM64_IMAGE, PROFILE, ROLE_ID, SUBNETS, TEMPLATE, FakeEc2
from tests.support.machines.sandbox import Sandbox, require_sandbox
from tests.support.programs import require
from tests.support.waiting import until

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


class Rig(FakeEc2):
    now = 1_800_000_000.0

    def __init__(self, folder):
        super().__init__(folder, clock=lambda: self.now, rate_limits=False)
        self._admin = None

    async def call(self, method, client=None, **params):
        self._admin = self._admin or self.client()
        return await asyncio.to_thread(getattr(client or self._admin, method), **params)

    async def launch(self, count=1, **params):
        template = {"LaunchTemplateName": TEMPLATE}
        params = {"LaunchTemplate": template, "MinCount": 1, "MaxCount": count} | params
        reply = await self.call("run_instances", **params)
        return [self.instances[instance["InstanceId"]] for instance in reply["Instances"]]

    async def end(self, *instances, client=None):
        await self.call("terminate_instances", client, InstanceIds=[i.id for i in instances])

    async def listed(self, **params):
        reply = await self.call("describe_instances", **params)
        return [instance for group in reply["Reservations"] for instance in group["Instances"]]


@pytest.fixture
async def ec2(tmp_path):
    async with Rig(tmp_path) as rig:
        yield rig


async def refusal(call):
    with pytest.raises(ClientError) as caught:
        await call
    response = caught.value.response
    return response["Error"]["Code"], response["ResponseMetadata"]["HTTPStatusCode"]


def tagged(tags):
    entries = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": "instance", "Tags": entries}]}


async def test_a_request_is_laid_over_its_template(ec2):
    ec2.add_template(TEMPLATE, **tagged({"team": "a", "kept": "<&>"}))
    await ec2.launch(ImageId=ARM64_IMAGE, InstanceType="m7g.large", **tagged({"team": "b"}))
    [found] = await ec2.listed(Filters=[{"Name": "tag:team", "Values": ["x", "b"]}])
    assert (found["Architecture"], found["InstanceType"]) == ("arm64", "m7g.large")
    assert {"Key": "kept", "Value": "<&>"} in found["Tags"]
    assert found["IamInstanceProfile"]["Arn"].endswith(PROFILE)
    assert not await ec2.listed(Filters=[{"Name": "tag:team", "Values": ["a"]}])
    assert (ec2.calls[0].params["MaxCount"], ec2.calls[0].access_key) == (1, "testing")


async def test_bad_launches_are_refused(ec2):
    ec2.add_template(TEMPLATE, NetworkInterfaces=[{"DeviceIndex": 0, "SubnetId": SUBNETS[1]}])
    small_disk = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 7}}]
    for params, code in [
        ({"SubnetId": SUBNETS[0]}, "InvalidParameterCombination"),
        ({"ImageId": ARM64_IMAGE}, "InvalidParameterValue"),
        ({"UserData": "x" * 16385}, "InvalidParameterValue"),
        ({"ClientToken": "x" * 65}, "InvalidParameterValue"),
        (tagged({"aws:mine": ""}), "InvalidParameterValue"),
        (tagged(dict.fromkeys(map(str, range(51)), "")), "TagLimitExceeded"),
        ({"BlockDeviceMappings": small_disk}, "InvalidBlockDeviceMapping"),
    ]:
        assert await refusal(ec2.launch(**params)) == (code, 400)
    assert not ec2.instances
    [instance] = await ec2.launch(UserData="x" * 16384, ClientToken="x" * 64)
    assert (instance.zone, instance.user_data) == ("us-east-1b", b"x" * 16384)


async def test_a_client_token_stands_for_one_request_in_one_zone(ec2):
    request = {"ClientToken": "once", "SubnetId": SUBNETS[0]}
    ec2.lose_reply("RunInstances")
    with pytest.raises(ConnectionClosedError):
        await ec2.launch(**request)
    [first] = ec2.instances.values()
    assert await ec2.launch(**request) == [first]
    assert await refusal(ec2.launch(2, **request)) == ("IdempotentParameterMismatch", 400)
    assert await ec2.launch(ClientToken="once", SubnetId=SUBNETS[1]) != [first]
    await ec2.end(first)
    await until(lambda: first.state == "terminated")
    assert await refusal(ec2.launch(**request)) == ("IdempotentInstanceTerminated", 400)


async def test_capacity_fills_a_batch_in_part_and_a_quota_refuses_it_whole(ec2):
    ec2.capacity["m7i.large", "us-east-1a", "spot"] = 3
    ec2.vcpu_quota["on-demand"] = 5
    assert len(await ec2.launch(10, **SPOT)) == 3
    short = await refusal(ec2.launch(ClientToken="spent", **SPOT))
    assert short == ("InsufficientInstanceCapacity", 500)
    assert await refusal(ec2.launch(ClientToken="spent")) == ("IdempotentParameterMismatch", 400)
    assert await refusal(ec2.launch(3)) == ("VcpuLimitExceeded", 400)
    ec2.fills_to_limits = True
    assert len(await ec2.launch(10)) == 2
    assert await refusal(ec2.launch()) == ("VcpuLimitExceeded", 400)


async def test_launches_draw_on_a_bucket_of_requests_and_one_of_instances(ec2):
    ec2.rate_limits = True
    for _ in range(5):
        await ec2.launch()
    assert await refusal(ec2.launch()) == ("RequestLimitExceeded", 503)
    ec2.now += 1
    assert await refusal(ec2.launch(998)) == ("RequestLimitExceeded", 503)
    assert await ec2.launch()


async def test_listings_lag_come_in_pages_and_keep_the_dead_for_an_hour(ec2):
    ec2.listing_lag = 10
    instances = await ec2.launch(7)
    assert not await ec2.listed()
    assert await refusal(ec2.end(instances[0])) == ("InvalidInstanceID.NotFound", 400)
    ec2.now += 10
    page = await ec2.call("describe_instances", MaxResults=5)
    assert len(await ec2.listed(MaxResults=5, NextToken=page["NextToken"])) == 2
    await ec2.end(instances[0])
    [dead] = await ec2.listed(Filters=[{"Name": "instance-state-name", "Values": ["terminated"]}])
    assert dead["StateReason"]["Code"] == "Client.UserInitiatedShutdown"
    ec2.now += 3600
    assert len(await ec2.listed()) == 6


async def test_a_bad_id_saves_a_whole_batch_and_a_protected_instance_its_zone(ec2):
    near, protected = await ec2.launch(2)
    [far] = await ec2.launch(SubnetId=SUBNETS[1])
    unknown = dataclasses.replace(far, id="i-00000000000000000")
    assert await refusal(ec2.end(near, far, unknown)) == ("InvalidInstanceID.NotFound", 400)
    assert far.alive
    protected.protected = True
    assert await refusal(ec2.end(near, protected, far)) == ("OperationNotPermitted", 400)
    assert (near.alive, protected.alive, far.alive) == (True, True, False)


async def test_an_instance_ends_only_itself_with_a_good_signature_and_fresh_keys(ec2):
    own, other = await ec2.launch(2)
    keys = ec2.credentials(own)
    client = ec2.client(credentials=keys)
    mistyped = ec2.client(credentials=dataclasses.replace(keys, secret_key="wrong"))
    assert await refusal(ec2.end(other, client=client)) == ("UnauthorizedOperation", 403)
    assert await refusal(ec2.end(own, client=mistyped)) == ("AuthFailure", 401)
    ec2.now = keys.expires_at
    assert await refusal(ec2.end(own, client=client)) == ("RequestExpired", 400)
    await ec2.end(own, client=ec2.client(credentials=ec2.credentials(own)))
    assert (own.alive, other.alive) == (False, True)


async def test_what_a_launch_needs_can_be_looked_up(ec2):
    iam, ssm = ec2.client("iam"), ec2.client("ssm")
    ec2.parameters["/ci/image"] = ARM64_IMAGE
    ec2.add_template(TEMPLATE, default=False, InstanceType="c7i.large")
    reply = await ec2.call(
        "describe_launch_template_versions", LaunchTemplateName=TEMPLATE, Versions=["$Default"]
    )
    assert reply["LaunchTemplateVersions"][0]["LaunchTemplateData"]["InstanceType"] == "m7i.large"
    reply = await ec2.call("get_instance_profile", iam, InstanceProfileName=PROFILE)
    assert reply["InstanceProfile"]["Roles"][0]["RoleId"] == ROLE_ID
    reply = await ec2.call("get_parameter", ssm, Name="/ci/image")
    reply = await ec2.call("describe_images", ImageIds=[reply["Parameter"]["Value"]])
    assert reply["Images"][0]["Architecture"] == "arm64"
    reply = await ec2.call("describe_instance_types", InstanceTypes=["c7g.xlarge"])
    assert reply["InstanceTypes"][0]["VCpuInfo"]["DefaultVCpus"] == 4
    missing = ec2.call("get_instance_profile", iam, InstanceProfileName="none")
    assert await refusal(missing) == ("NoSuchEntity", 404)
    assert await refusal(ec2.call("get_parameter", ssm, Name="/x")) == ("ParameterNotFound", 400)
    ec2.fail("DescribeSubnets", "Unavailable")
    assert await refusal(ec2.call("describe_subnets")) == ("Unavailable", 503)
    assert len((await ec2.call("describe_subnets"))["Subnets"]) == 2


async def test_a_spot_instance_reads_its_notice_and_loses_its_guest_two_minutes_later(ec2):
    guests = []

    async def guest(_):
        guests.append(asyncio.current_task())
        await asyncio.Event().wait()

    ec2.boot = guest
    [instance] = await ec2.launch(MetadataOptions={"HttpTokens": "required"}, **SPOT)
    async with aiohttp.ClientSession(f"{ec2.metadata_url(instance)}/latest/") as http:
        assert (await http.get("meta-data/instance-id")).status == 401
        reply = await http.put("api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        http.headers["X-aws-ec2-metadata-token"] = await reply.text()
        assert (await http.get("meta-data/tags/instance")).status == 404
        assert (await http.get("meta-data/spot/instance-action")).status == 404
        ec2.interrupt(instance)
        notice = await (await http.get("meta-data/spot/instance-action")).json(content_type=None)
        assert notice == {"action": "terminate", "time": "2027-01-15T08:02:00Z"}
        assert instance.alive
        ec2.now += 120
        assert (await http.get("meta-data/instance-id")).status == 401
    await until(lambda: instance.state == "terminated")
    assert (instance.reason, guests[0].cancelled()) == ("Server.SpotInstanceTermination", True)


@pytest.mark.system
async def test_each_instance_of_a_batch_learns_its_own_id_and_stays_up_until_it_powers_off(ec2):
    require_sandbox()
    require("curl")
    ec2.boot = "sandbox"
    script = '#!/bin/sh\ncurl -s "$AWS_EC2_METADATA_SERVICE_ENDPOINT/latest/meta-data/instance-id"'
    batch = await ec2.launch(2, UserData=script, InstanceInitiatedShutdownBehavior="terminate")
    [stopping] = await ec2.launch(UserData="#!/bin/sh\n/sbin/shutdown -h now")
    await until(lambda: all(i.sandbox.user_data_status is not None for i in batch))
    assert [(i.sandbox.output, i.state) for i in batch] == [(i.id, "running") for i in batch]
    await batch[0].sandbox.run("systemctl poweroff")
    await ec2.end(batch[1])
    await until(lambda: [i.state for i in (*batch, stopping)] == ["terminated"] * 2 + ["stopped"])
    assert batch[0].reason == "Client.InstanceInitiatedShutdown"
    assert stopping.sandbox.calls == [["shutdown", "-h", "now"]]
    assert not any(instance.sandbox.running for instance in ec2.instances.values())


@pytest.mark.system
async def test_the_sandbox_keeps_writes_and_processes_to_itself(tmp_path):
    require_sandbox()
    name, shared = uuid.uuid4().hex, tmp_path / "shared"
    shared.mkdir()
    sandbox = Sandbox(tmp_path / "machine")
    sandbox.share(shared, "/opt/shared")
    async with sandbox:
        for folder in ("/etc", "/home", "/root", "/var", "/run", "/tmp", "/opt", "/usr/local"):
            await sandbox.run(f"touch {folder}/{name}")
            assert sandbox.path(f"{folder}/{name}").exists()
            assert not Path(folder, name).exists()
        assert "Read-only" in (await sandbox.run("touch /opt/shared/file")).stdout
        writable = "for p in / /usr/bin /proc/sys/kernel/panic; do [ -w $p ] && echo $p; done"
        assert (await sandbox.run(writable)).stdout == ""
        status = (await sandbox.run("grep CapEff /proc/self/status")).stdout
        assert int(status.split()[1], 16) == 0b11111011  # files, signals and user ids only
        await sandbox.run("setsid sleep 600 &")
        bwrap = psutil.Process(sandbox._process.pid)
        started = [bwrap, *bwrap.children(recursive=True)]
    assert len(started) >= 3
    assert not any(process.is_running() for process in started)


@pytest.mark.system
async def test_a_user_made_in_the_sandbox_has_guarded_python_and_sudo_once_granted(tmp_path):
    require_sandbox()
    require("sudo")
    user = f"u{uuid.uuid4().hex[:8]}"
    as_user = f"runuser -u {user} --"
    # The audit event alone, so no socket is opened even if the guard is missing.
    code = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    async with Sandbox(tmp_path) as sandbox:
        assert (await sandbox.run(f"useradd -m {user} && {as_user} id -u")).stdout == "1000\n"
        for python in ("python3", Path(sys.executable).resolve()):
            result = await sandbox.run(f'{as_user} {python} -I -c "{code}"')
            assert "loopback only" in result.stdout
        assert (await sandbox.run(f"{as_user} poweroff")).returncode == 1
        assert (await sandbox.run(f"{as_user} sudo -n true")).returncode == 1
        sandbox.write(f"/etc/sudoers.d/{user}", f"{user} ALL=(ALL) NOPASSWD:ALL\n", 0o440)
        result = await sandbox.run(f"{as_user} sudo -n sh -c 'apt-get install git && id -u'")
        assert result.stdout.splitlines()[-1] == "0"
    assert sandbox.calls[-1] == ["apt-get", "install", "git"]
    assert user not in {entry.pw_name for entry in pwd.getpwall()}
