from zoneinfo import ZoneInfo

import pytest

from hostler.coordinator.runtime.index import SideTable
from hostler.coordinator.runtime.records import Table
from hostler.core.model.pools import Schedule
from hostler.core.scheduler.limits import Pause
from hostler.core.timer import Timer
from tests.fakes.audit import audit
from tests.fakes.world import World, pool
from tests.support.virtual import clock, virtual_time


def put(table, key, name="linux", at=0):
    table.live[key] = Pause(id=key, pool=name, created_at=at)
    table.invalidate(key)


def test_a_rule_is_asked_only_about_what_has_changed_or_fallen_due():
    table, asked = Table(), []

    def rule(record, timer):
        asked.append(record.key)
        return timer.reached(record.created_at) and record.pool

    put(table, "old")
    index = table.index(rule)
    put(table, "moved")
    put(table, "later", at=10)
    timer = Timer(1)
    assert [record.key for record in index.all(timer)] == ["old", "moved"]
    assert timer.wake_at == 10

    asked.clear()
    put(table, "moved", "mac")
    filed = index.by_group(Timer(10))
    assert {name: list(filed[name]) for name in filed} == {
        "linux": ["old", "later"],
        "mac": ["moved"],
    }
    assert asked == ["moved", "later"]


def test_deadlines_that_no_longer_hold_wake_nothing_and_do_not_pile_up():
    table = Table()
    index = table.index(lambda record, timer: timer.reached(record.created_at))
    put(table, "first", at=5000)
    for at in range(6000, 7000):
        put(table, "restless", at=at)
        index.all(Timer(0))
    assert len(index._alarms) < 10

    del table.live["first"]
    table.invalidate("first")
    assert index.all(timer := Timer(0)) == []
    assert timer.wake_at == 6999


def test_the_audit_finds_a_change_that_nobody_told_the_index_of():
    table, wanted = Table(), set()
    index = table.index(lambda record, _: record.key in wanted)
    put(table, "a")
    index.all(Timer(0))
    wanted.add("a")
    with pytest.raises(AssertionError, match="now gives True"):
        audit(index, ["a"], 0)


@virtual_time
async def test_a_machine_gets_longer_orders_when_its_pool_gains_a_min():
    soon = Schedule(zone=ZoneInfo("UTC"), start_s=int(clock() + 60) % 86400, length_s=3600, min=1)
    async with World(pool(warm=1, idle_timeout_s=600, schedules=(soon,))) as world:
        await world.until(lambda: world.listening)
        sent, send = [], world.provider.send
        world.provider.send = lambda instance, orders: sent.append(orders) or send(instance, orders)
        await world.until(lambda: world.context.pools["linux"].min)
        await world.until(lambda: sent and sent[-1].wait_s >= 3600, within=2)


def test_a_change_in_a_side_table_refiles_its_record():
    table = Table()
    put(table, "a")
    index = table.index(lambda record, _: groups.get(record.key))
    groups = SideTable(index)
    assert index.by_group(Timer(0)) == {}
    groups.put("a", "marked")
    assert list(index.by_group(Timer(0))) == ["marked"]
    groups.discard("a")
    assert index.by_group(Timer(0)) == {}
