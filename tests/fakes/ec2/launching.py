"""The calls that make, stop, start and end instances."""

import math
from collections import Counter

from tests.fakes.ec2 import describing, settings
from tests.fakes.ec2.model import AWS_DISK_KEY, AwsError, Instance, new_id


def run_instances(ec2, params, by="caller"):
    least, most = params.get("MinCount", 0), params.get("MaxCount", 0)
    if not 1 <= least <= most:
        raise AwsError("InvalidParameterValue", "MinCount must be from 1 to MaxCount.")
    token = params.get("ClientToken", "")
    if len(token) > 64 or not token.isascii():
        raise AwsError("InvalidParameterValue", "A client token has at most 64 ASCII characters.")
    shared = settings.resolve(ec2, params)
    refuse_dry_run(params)

    zonal = settings.named_subnet(params) or params.get("Placement", {}).get("AvailabilityZone")
    key = token or new_id("token"), shared["subnet"].zone if zonal else None
    if key not in ec2.client_tokens:
        ec2.client_tokens[key] = params, _launch(ec2, shared, least, most, by)
    first, outcome = ec2.client_tokens[key]
    if params != first:
        raise AwsError(
            "IdempotentParameterMismatch",
            "Arguments on this idempotent request are inconsistent with arguments used in "
            "previous request(s).",
        )
    if isinstance(outcome, AwsError):
        raise outcome
    if any(instance.state == "terminated" for instance in outcome):
        raise AwsError(
            "IdempotentInstanceTerminated",
            "The client token is associated with an instance that has been terminated.",
        )
    return describing.reservation(outcome)


def refuse_dry_run(params):
    if params.get("DryRun"):
        message = "Request would have succeeded, but DryRun flag is set."
        raise AwsError("DryRunOperation", message, 412)


def _launch(ec2, shared, least, most, by):
    """Return what the token stands for from now on: instances, or a lack of capacity."""
    name, subnet, market = shared["type"], shared["subnet"], shared["market"]
    if (name, subnet.zone) in ec2.not_offered:
        raise AwsError(
            "Unsupported",
            f"Your requested instance type ({name}) is not supported in your requested "
            f"Availability Zone ({subnet.zone}). Please retry your request by not specifying an "
            "Availability Zone or choosing another.",
        )
    alive = [i for i in ec2.instances.values() if i.alive and i.market == market]
    needed = least if ec2.fills_to_limits else most

    vcpus = ec2.instance_types[name].vcpus
    used = sum(ec2.instance_types[instance.type].vcpus for instance in alive)
    allowed = (ec2.vcpu_quota.get(market, used + most * vcpus) - used) // vcpus
    if allowed < needed and market == "spot":
        raise AwsError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
    if allowed < needed:
        raise AwsError(
            "VcpuLimitExceeded",
            "You have requested more vCPU capacity than your current vCPU limit of "
            f"{ec2.vcpu_quota[market]} allows.",
        )
    addresses = ec2.free_addresses(subnet)
    if addresses < needed:
        raise AwsError(
            "InsufficientFreeAddressesInSubnet",
            f"There are not enough free addresses in subnet '{subnet.id}'.",
        )
    capacity = _capacity(ec2, name, subnet.zone, market)
    if capacity < least:
        return AwsError(
            "InsufficientInstanceCapacity",
            f"We currently do not have sufficient {name} capacity in the Availability Zone "
            f"you requested ({subnet.zone}).",
        )

    shared = shared | {"reservation": new_id("r"), "launched_at": ec2.clock()}
    instances = [
        Instance(id=new_id("i"), index=index, **shared | {"tags": dict(shared["tags"])})
        for index in range(min(most, allowed, addresses, capacity))
    ]
    for instance in instances:
        ec2.start(instance)
        if not _can_encrypt(ec2, instance, "spot" if market == "spot" else by):
            ec2.terminate(instance, "Client.InvalidKMSKey.InvalidState")
    return instances


def _can_encrypt(ec2, instance, who):
    """Anybody may use AWS's own key. A customer's key must allow whoever makes the volume."""
    encrypted = (disk for disk in instance.disks.values() if disk.get("Encrypted"))
    keys = {disk.get("KmsKeyId", ec2.default_disk_key) for disk in encrypted}
    return all(key == AWS_DISK_KEY or (key, who) in ec2.key_users for key in keys)


def _capacity(ec2, *place):
    alive = (i for i in ec2.instances.values() if i.alive and (i.type, i.zone, i.market) == place)
    return ec2.capacity.get(place, math.inf) - len(list(alive))


def stop_instances(ec2, params):
    instances = _named(ec2, params)
    _require_state(instances, "stopped", "running", "stopping", "stopped")
    if any(instance.market == "spot" for instance in instances):
        raise AwsError("UnsupportedOperation", "A one-time Spot Instance cannot be stopped.")
    return {"StoppingInstances": [_change(instance, ec2.stop) for instance in instances]}


def start_instances(ec2, params):
    instances = _named(ec2, params)
    _require_state(instances, "started", "pending", "running", "stopped")
    wanted = Counter((i.type, i.zone, i.market) for i in instances if not i.alive)
    if any(_capacity(ec2, *place) < count for place, count in wanted.items()):
        raise AwsError("InsufficientInstanceCapacity", "Insufficient capacity.")
    return {"StartingInstances": [_change(instance, ec2.restart) for instance in instances]}


def _require_state(instances, verb, *states):
    for instance in instances:
        if instance.state not in states:
            raise AwsError(
                "IncorrectInstanceState",
                f"The instance '{instance.id}' is not in a state from which it can be {verb}.",
            )


def _change(instance, act):
    before = describing.state(instance)
    act(instance)
    after = describing.state(instance)
    return {"InstanceId": instance.id, "PreviousState": before, "CurrentState": after}


def _named(ec2, params):
    ids = params.get("InstanceIds", ())
    if not 1 <= len(ids) <= 1000:
        raise AwsError("InvalidParameterCombination", "Specify from 1 to 1000 instances.")
    instances = ec2.find_instances(ids)
    refuse_dry_run(params)
    return instances


def terminate_instances(ec2, params):
    instances = _named(ec2, params)
    protected = [instance for instance in instances if instance.protected]
    blocked_zones = {instance.zone for instance in protected}
    changes = [_change(i, ec2.terminate) for i in instances if i.zone not in blocked_zones]
    if protected:
        raise AwsError(
            "OperationNotPermitted",
            f"The instance '{protected[0].id}' may not be terminated. "
            "Modify its 'disableApiTermination' instance attribute and try again.",
        )
    return {"TerminatingInstances": changes}
