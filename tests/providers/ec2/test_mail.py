"""Orders and reports, through DynamoDB."""

from hostler.core.ports import Heard, Reconnected
from hostler.guest.mail import rows
from hostler.guest.protocol import Orders, Signal
from tests.fakes.ec2 import ROLE_ID
from tests.support.waiting import until


async def test_a_report_is_heard_only_when_its_row_has_changed(rig):
    await rig.start()
    instance = await rig.instance()
    for seq in (1, 2):
        await rig.report(instance.id, seq=seq)
        await rig.rounds(4)
    assert [heard.report.seq for heard in rig.told(Heard)] == [1, 2]
    for call in rig.dynamodb.calls_of("BatchGetItem"):
        assert call.body["RequestItems"][rig.table]["ConsistentRead"]


async def test_a_malformed_row_harms_only_its_own_machine(rig):
    await rig.start()
    garbage = [{"N": "1"}, {"S": "{"}, {"S": '{"seq": "x"}'}, {"S": "[" * 100_000}]
    sound, *others = (await rig.launch(len(garbage) + 1)).instances
    for instance, value in zip(others, garbage, strict=True):
        await rig.write_report(instance.id, value)
    await rig.report(sound.id)
    await rig.rounds()
    assert [heard.instance_id for heard in rig.told(Heard)] == [sound.id]
    assert rig.provider.readable_since(sound) is not None


async def test_what_a_batch_left_unread_is_asked_for_again(rig):
    await rig.start()
    rig.dynamodb.batch_limit = 2
    instances = (await rig.launch(5)).instances
    for instance in instances:
        await rig.report(instance.id)
    await until(lambda: len(rig.told(Heard)) == 5)


async def test_a_settled_instance_is_read_each_heartbeat_and_one_with_unread_orders_sooner(
    rig, monkeypatch
):
    monkeypatch.setattr("hostler.providers.ec2.monitor.EAGER_S", 0.02)
    await rig.start(heartbeat_s=600)
    settled, *_booting = (await rig.launch(4)).instances
    await rig.report(settled.id, signal=Signal.UD_REG_OK)
    await until(lambda: rig.told(Heard))
    await rig.report(settled.id, seq=2, signal=Signal.UD_REG_OK)
    await rig.rounds()
    assert len(rig.told(Heard)) == 1
    rig.skipped_s += 600
    await until(lambda: len(rig.told(Heard)) == 2)

    await rig.provider.send(settled, Orders(5, 60))
    await rig.report(settled.id, seq=3, orders_seq=5, signal=Signal.UD_REG_OK)
    await until(lambda: len(rig.told(Heard)) == 3)


async def test_late_orders_never_replace_newer_ones_and_all_expire(rig):
    await rig.start()
    instance = await rig.instance()
    for orders in (Orders(9, 60), Orders(10, 7200, stop=True), Orders(9, 60)):
        await rig.provider.send(instance, orders)
    assert await rig.orders(instance.id) == Orders(10, 7200, stop=True)
    row = await rig.row(rows.orders_key(ROLE_ID, instance.id))
    assert row["seq"] == {"N": "10"}
    assert int(row["expires_at"]["N"]) > rig.clock() + 7200


async def test_while_dynamodb_is_down_there_is_no_capacity_and_no_silence(rig):
    await rig.start()
    instance = await rig.instance()
    rig.dynamodb.down = True
    await until(lambda: rig.capacity().count == 0)
    assert "DynamoDB cannot be read" in rig.capacity().limit
    assert rig.provider.readable_since(instance) is None

    rig.events.clear()
    back_at, rig.dynamodb.down = rig.clock(), False
    await until(lambda: rig.told(Reconnected))
    assert rig.capacity().count > 0
    assert rig.provider.readable_since(instance) >= back_at


async def test_a_read_that_hangs_is_an_outage_before_it_fails(rig):
    await rig.start()
    instance = await rig.instance()
    rig.dynamodb.down = "hang"
    await rig.rounds(1)
    rig.skipped_s += 3
    assert rig.provider.readable_since(instance) is None
    assert rig.capacity().count > 0
