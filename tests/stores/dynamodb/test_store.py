"""What is particular to records on DynamoDB. `tests/contracts/test_store.py` has the rest."""

import asyncio
import time

import pytest
from msgspec import json
from msgspec.structs import replace

from hostler.aws.items import MAX_BODY_BYTES
from hostler.core.lifecycle.reports import read_report
from hostler.core.model.errors import LeaseLost, Refused, Unavailable
from hostler.core.model.jobs import Job, JobStatus, fold
from hostler.core.model.machines import Instance, Launch, Machine, Status
from hostler.github.client.payloads import JobPayload
from tests.core.samples import job, machine
from tests.fakes.dynamodb_proxy import cancelled, error

NOW = time.time()


@pytest.fixture
async def store(connect, dynamodb):
    async with connect() as store:
        await store.lease.take()
        dynamodb.calls.clear()
        yield store


@pytest.fixture
def look_up(aws, table_name):
    """As an operator would."""

    async def look_up(pk, sk):
        key = {"pk": {"S": pk}, "sk": {"S": sk}}
        reply = await aws.dynamodb.call("get_item", TableName=table_name, Key=key)
        return {name: next(iter(value.values())) for name, value in reply.get("Item", {}).items()}

    return look_up


def jobs(count, version=1, **fields):
    return [replace(job(id=number), version=version, **fields) for number in range(count)]


def is_write(call):
    return call.operation == "TransactWriteItems"


async def test_a_job_maps_to_its_instance_until_it_completes(store, look_up):
    steps = [
        ({}, None),
        ({"instance_id": "i-guess", "machine_id": "m1"}, "i-guess"),
        ({"machine_id": "m2"}, None),
        ({"instance_id": "i-named", "machine_id": "m2"}, "i-named"),
        ({"instance_id": "i-named", "status": JobStatus.COMPLETED, "ended_at": NOW}, None),
    ]
    for version, (fields, mapped) in enumerate(steps, 1):
        await store.put([replace(job(id=42), version=version, **fields)])
        found = await look_up("job#42", "instance")
        assert found.get("instance_id") == mapped
    assert found == {}


async def test_a_new_leader_removes_a_mapping_that_the_last_one_wrote(connect, look_up):
    for records in (jobs(1, instance_id="i-1"), jobs(1, 2, ended_at=NOW)):
        async with connect() as store:
            await store.lease.take()
            await store.put(records)
    assert await look_up("job#0", "instance") == await look_up("live#job", "0") == {}


async def test_a_machine_shows_its_status_and_expires_only_once_it_has_ended(store, look_up):
    pending = machine(status="pending", instance=Instance("i-1", "l", "p"), version=1)
    await store.put([pending])
    shown = await look_up("machine#m", "record")
    assert (shown["status"], shown["instance_id"]) == ("pending", "i-1")
    assert "expires_at" not in shown | await look_up("live#machine", "m")

    await store.put([replace(pending, status=Status.TIMEOUT, ended_at=int(NOW), version=2)])
    shown = await look_up("machine#m", "record")
    assert (shown["status"], int(shown["expires_at"])) == ("timeout", int(NOW) + 3600)


async def test_what_has_expired_is_gone_though_dynamodb_still_serves_it(connect, look_up):
    async with connect() as store:
        await store.lease.take()
        await store.put(jobs(1, ended_at=NOW))
    for retention_s in (3600, 9999):
        async with connect(clock=lambda: NOW + 3602, retention_s=retention_s) as store:
            assert await look_up("job#0", "record")
            assert (await store.get(Job, "0"), await store.history(Job, 9)) == (None, ([], ""))
    async with connect(clock=lambda: NOW + 3602) as store:
        await store.lease.take()
        await store.put(jobs(1))
        assert await store.live(Job) == jobs(1)


async def test_a_late_event_of_a_record_that_expiry_has_deleted_is_no_conflict(store):
    await store.put(jobs(1, 5, ended_at=NOW - 3602))
    assert await store.get(Job, "0") is None


async def test_a_burst_takes_few_calls_that_do_not_conflict(store, dynamodb):
    await store.put(jobs(300))
    assert (len(dynamodb.calls), dynamodb.conflicts) == (7, 0)
    assert sorted(await store.live(Job), key=lambda each: each.id) == jobs(300)


async def test_a_record_too_large_for_an_item_is_cut_short_and_blocks_no_other(store):
    huge = replace(job(id=1, name="\N{ROCKET}" * 500_000), version=1)
    for _ in range(2):
        await store.put([huge, replace(job(id=2), version=1)])
    cut, _ = await store.live(Job)
    assert (replace(cut, name=huge.name), huge.name.startswith(cut.name)) == (huge, True)
    assert len(json.encode(cut)) <= MAX_BODY_BYTES


async def test_large_records_stay_within_the_size_of_a_transaction(store):
    await store.put(jobs(14, name="x" * 300_000))
    assert len(await store.live(Job)) == 14


async def test_a_change_that_moves_no_entry_writes_only_the_record(store, dynamodb):
    await store.put(jobs(10, instance_id="i-1"))
    dynamodb.calls.clear()
    await store.put(jobs(10, 2, instance_id="i-1", status=JobStatus.IN_PROGRESS))
    assert (dynamodb.read_units, dynamodb.write_units) == (0, 2 * (10 + 1))


async def test_a_write_whose_replies_are_lost_can_be_repeated(store, dynamodb):
    for records in (jobs(3), jobs(3, 2, name="other")):
        dynamodb.lose_replies = 2
        with pytest.raises(Unavailable):
            await store.put(records)
        await store.put(records)
        assert await store.live(Job) == records


async def test_a_batch_that_failed_part_way_loses_nothing_and_can_be_repeated(store, dynamodb):
    # Its request is not equal to itself once it has been through JSON.
    launch = Launch(id="l", pool="p", provider="x", count=1, request={"a": (1,)}, created_at=1)
    await store.put([replace(launch, version=1), *jobs(60)])
    ending = [replace(launch, version=2, ended_at=NOW), *jobs(60, 2, ended_at=NOW)]
    dynamodb.intercept = lambda call: "job#59" in str(call.body) and error("AccessDeniedException")
    with pytest.raises(Refused, match="hostler aws template"):
        await store.put(ending)
    dynamodb.intercept = lambda call: None
    live, (ended, _) = await store.live(Job), await store.history(Job, 99)
    assert live
    assert ended
    assert sorted(each.id for each in [*live, *ended]) == list(range(60))

    await store.put(ending)
    assert (await store.live(Job), len((await store.history(Job, 99))[0])) == ([], 60)


async def test_a_repeat_does_not_hide_a_conflict_in_the_same_batch(store):
    await store.put(jobs(2))
    with pytest.raises(LeaseLost, match="job 1"):
        await store.put([*jobs(1), jobs(2, name="other")[1]])


async def test_a_contended_transaction_is_tried_again(store, dynamodb):
    answers = [
        cancelled("None", "TransactionConflict", "None"),
        cancelled("ThrottlingError", "None", "None"),
        error("TransactionInProgressException"),
    ]
    dynamodb.intercept = lambda call: answers.pop() if answers else None
    await store.put(jobs(1))
    assert await store.live(Job) == jobs(1)


async def test_endless_contention_is_an_outage(store, dynamodb):
    dynamodb.intercept = lambda call: is_write(call) and cancelled("TransactionConflict")
    with pytest.raises(Unavailable, match="too busy"):
        await store.put(jobs(1))


async def test_short_pages_and_partial_batches_are_followed_with_consistent_reads(store, dynamodb):
    ended = [machine(f"m{n}", ended_at=NOW - n, version=1) for n in range(7)]
    await store.put([*jobs(7), *ended])
    dynamodb.page_limit, dynamodb.batch_limit = 2, 3
    assert await store.live(Job) == jobs(7)
    assert await store.history(Machine, 7) == (ended, "")
    reads = [call for call in dynamodb.calls if not is_write(call)]
    assert {call.operation for call in reads} == {"Query", "BatchGetItem"}
    assert all("'ConsistentRead': True" in str(call.body) for call in reads)


async def test_a_batch_that_gets_nowhere_is_an_outage_not_a_missing_record(store, dynamodb):
    dynamodb.intercept = lambda call: (
        call.operation == "BatchGetItem"
        and (200, {"Responses": {}, "UnprocessedKeys": call.body["RequestItems"]})
    )
    with pytest.raises(Unavailable):
        await store.get(Job, "1")


async def test_reads_at_once_share_calls(store, dynamodb):
    await store.put(jobs(2))
    found = await asyncio.gather(*(store.get(Job, str(n // 2)) for n in range(500)))
    assert found == [jobs(2)[0]] * 2 + [jobs(2)[1]] * 2 + [None] * 496
    assert len(dynamodb.calls_of("BatchGetItem")) == 5


@pytest.mark.parametrize("widest", ["\N{GRINNING FACE}", "\x01"])
async def test_no_workflow_or_forged_report_makes_a_record_too_large_for_an_item(store, widest):
    text = widest * 100_000
    labels = tuple(f"{number}{text[:1000]}" for number in range(1000))
    payload = JobPayload(1, 1, labels, "completed", text, text, text, text)
    report = read_report({"seq": 1, "detail": text, "log": text})
    records = [
        replace(fold(None, payload.fact(job().repository, NOW)), version=1),
        replace(machine(), reason=report.detail, log=report.log, version=1),
    ]
    assert max(len(json.encode(record)) for record in records) < MAX_BODY_BYTES / 3
    await store.put(records)
