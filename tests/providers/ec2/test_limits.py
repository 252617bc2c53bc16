"""Launching within what an account has: its quotas, its addresses, its plan and its zones."""

import asyncio
from collections import Counter

import pytest

from tests.fakes.ec2 import SUBNETS, TEMPLATE

HOUR_S = 3600


async def ask_for(rig, count):
    """Launch as the coordinator would, until there are enough or the pool has no capacity."""
    made = []
    for _ in range(30):
        if len(made) == count or not rig.capacity().count:
            return [rig.ec2.instances[instance.id] for instance in made]
        rig.skipped_s += 1.5  # in which EC2's rate limit allows three more calls
        for answer in await asyncio.gather(
            *map(rig.provider.launch, rig.prepare(count - len(made)))
        ):
            assert answer.try_again or not answer.shortfall
            made += answer.instances
    pytest.fail("the pool neither filled nor backed off")


def refusals(rig):
    return [call.error for call in rig.ec2.calls_to("RunInstances") if call.error]


@pytest.mark.parametrize("fills_to_limits", [False, True])
@pytest.mark.parametrize("market", ["on-demand", "spot"])
async def test_a_burst_beyond_the_quota_gets_all_that_the_quota_allows(
    rig, market, fills_to_limits
):
    rig.ec2.vcpu_quota[market], rig.ec2.fills_to_limits = 14, fills_to_limits
    await rig.start(markets=(market,))
    assert len(await ask_for(rig, 20)) == 7
    assert len(rig.requests) <= 12
    assert "quota" in rig.capacity().limit


async def test_batches_grow_again_once_the_quota_is_raised(rig):
    rig.ec2.vcpu_quota["on-demand"] = 0
    await rig.start()
    assert await ask_for(rig, 20) == []
    rig.ec2.vcpu_quota.clear()
    rig.skipped_s += 30
    before = len(rig.requests)
    assert len(await ask_for(rig, 20)) == 20
    assert [request["MaxCount"] for request in rig.requests[before:]] == [1, 2, 4, 8, 5]


async def test_the_spot_quota_is_used_up_before_the_rest_of_a_burst_goes_on_demand(rig):
    rig.ec2.vcpu_quota["spot"] = 4
    await rig.start(markets=("spot", "on-demand"), instance_types=("m7i.large", "m6i.large"))
    assert Counter(each.market for each in await ask_for(rig, 20)) == {"spot": 2, "on-demand": 18}
    asked = [(request["InstanceType"], request["MaxCount"]) for request in rig.requests]
    assert asked[-2:] == [("m6i.large", 1), ("m7i.large", 18)]


async def test_a_burst_gets_the_last_addresses_of_a_subnet(rig):
    await rig.start(subnets=(rig.ec2.add_subnet(addresses=3).id,))
    assert len(await ask_for(rig, 20)) == 3
    assert "no free address" in rig.capacity().limit


async def test_a_full_subnet_does_not_shrink_the_batches_of_another(rig):
    full = rig.ec2.add_subnet(addresses=0).id
    await rig.start(subnets=(full, SUBNETS[1]))
    assert len(await ask_for(rig, 20)) == 20
    rig.skipped_s += 60
    sizes = {launch.request["choice"]["subnet"]: launch.count for launch in rig.prepare(20)}
    assert sizes == {full: 1, SUBNETS[1]: 10}


@pytest.mark.parametrize("code", ["ResourceCountExceeded", "VolumeLimitExceeded"])
async def test_a_batch_that_passes_any_other_limit_is_halved(rig, code):
    await rig.start()
    rig.ec2.fail("RunInstances", code)
    assert len(await ask_for(rig, 20)) == 20
    assert [request["MaxCount"] for request in rig.requests] == [20, 10, 10]


async def test_a_zone_that_does_not_offer_the_type_is_asked_once_a_day(rig):
    rig.ec2.not_offered.add(("m7i.large", "us-east-1a"))
    await rig.start(subnets=SUBNETS)
    for _ in range(6):
        assert len(await ask_for(rig, 2)) == 2
        rig.skipped_s += 3 * HOUR_S
    assert refusals(rig) == ["Unsupported"]
    rig.ec2.not_offered.clear()
    rig.skipped_s += 7 * HOUR_S
    assert {each.subnet.id for each in await ask_for(rig, 2)} == set(SUBNETS)


async def test_zones_that_do_not_offer_the_type_do_not_drive_a_pool_off_spot(rig):
    subnets = [rig.ec2.add_subnet(zone=f"us-east-1{letter}") for letter in "abcdef"]
    rig.ec2.not_offered = {("m7i.large", subnet.zone) for subnet in subnets}
    await rig.start(
        markets=("spot", "on-demand"),
        instance_types=("m7i.large", "m6i.large"),
        subnets=tuple(subnet.id for subnet in subnets),
    )
    assert [(each.market, each.type) for each in await ask_for(rig, 1)] == [("spot", "m6i.large")]


async def test_a_templates_subnet_that_lacks_the_type_is_named_and_its_mend_works_at_once(rig):
    def use(subnet):
        rig.ec2.add_template(TEMPLATE, NetworkInterfaces=[{"DeviceIndex": 0, "SubnetId": subnet}])

    rig.ec2.not_offered.add(("m7i.large", "us-east-1a"))
    use(SUBNETS[0])
    await rig.start()
    assert await ask_for(rig, 1) == []
    assert f"does not offer on-demand m7i.large in {SUBNETS[0]}" in rig.capacity().limit
    assert "ec2.subnets" in rig.capacity().limit
    use(SUBNETS[1])
    await rig.look_up_again()
    assert [each.subnet.id for each in await ask_for(rig, 1)] == [SUBNETS[1]]


async def test_an_unsupported_configuration_is_a_wrong_set_up_and_is_soon_tried_again(rig):
    await rig.start()
    message = "The requested configuration is currently not supported."
    rig.ec2.fail("RunInstances", "Unsupported", message=message)
    assert "Check the launch template" in (await rig.launch()).shortfall
    rig.skipped_s += 30
    assert (await rig.launch()).instances


async def test_on_the_free_plan_each_other_type_is_asked_once_and_the_mend_is_given(rig):
    rig.ec2.free_plan = True
    others = ("m7i.large", "m6i.large", "m6a.large", "c7i.large", "c6i.large")
    await rig.start(instance_types=(*others, "c7i-flex.large"), subnets=SUBNETS)
    assert [each.type for each in await ask_for(rig, 1)] == ["c7i-flex.large"]
    assert len(refusals(rig)) == len(others)

    await rig.start(subnets=SUBNETS)
    assert await ask_for(rig, 1) == []
    assert "free plan does not allow m7i.large" in rig.capacity().limit
    assert "m7i-flex.large" in rig.capacity().limit
