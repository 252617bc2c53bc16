import asyncio

import pytest

from hostler.web.webhook.slots import MIN_BYTES_PER_S, SLACK_S, Evicted, Slots
from tests.support.virtual import clock, virtual_time


async def send(slots, seconds, bytes_per_s=0, at_first_bytes=0):
    try:
        async with slots.take() as slot:
            slot.received(at_first_bytes)
            for _ in range(seconds):
                await asyncio.sleep(1)
                slot.received(bytes_per_s)
    except Evicted:
        return "evicted"
    return "done"


@pytest.mark.parametrize("pace", [{}, {"bytes_per_s": 1}, {"at_first_bytes": 24 * 2**20}])
@virtual_time
async def test_a_prompt_sender_waits_only_briefly_behind_any_number_of_stalled_ones(pace):
    slots, began = Slots(2), clock()
    stalled = [asyncio.create_task(send(slots, 30, **pace)) for _ in range(100)]
    assert await asyncio.create_task(send(slots, 0)) == "done"
    assert clock() - began <= SLACK_S + 0.5
    assert (await asyncio.gather(*stalled)).count("evicted") >= 98


@virtual_time
async def test_a_slow_sender_stays_while_nobody_waits():
    assert await send(Slots(1), 25) == "done"


@virtual_time
async def test_steady_senders_take_turns_within_the_bound():
    slots, began = Slots(2), clock()
    outcomes = await asyncio.gather(*(send(slots, 10, MIN_BYTES_PER_S) for _ in range(6)))
    assert (outcomes, clock() - began) == (["done"] * 6, pytest.approx(30))


@virtual_time
async def test_a_whole_body_is_not_evicted_while_it_is_stored():
    slots = Slots(1)
    async with slots.take() as slot:
        slot.keep()
        waiting = asyncio.create_task(send(slots, 0))
        await asyncio.sleep(10)
        assert not waiting.done()
    assert await waiting == "done"


@virtual_time
async def test_those_who_give_up_waiting_take_no_slot_with_them():
    slots = Slots(1)
    async with slots.take():
        early, late = (asyncio.create_task(send(slots, 0)) for _ in range(2))
        await asyncio.sleep(1)
        early.cancel()
        await asyncio.wait([early])
    late.cancel()  # it has been handed the slot, and has yet to wake
    assert await send(slots, 0) == "done"
