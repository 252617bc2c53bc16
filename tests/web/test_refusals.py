import asyncio

from structlog.testing import capture_logs

from hostler.web.webhook.refusals import SHOWN_FOR_S, WARN_EVERY_S, Refusals
from tests.support.virtual import clock, virtual_time


@virtual_time
async def test_a_refusal_is_shown_for_a_while():
    refusals = Refusals(clock)
    refusals.note("Wrong secret.")
    await asyncio.sleep(SHOWN_FOR_S - 1)
    assert "Wrong secret." in refusals.problems()[0]
    await asyncio.sleep(2)
    assert refusals.problems() == []


@virtual_time
async def test_warnings_are_spaced_out_even_between_signed_deliveries():
    refusals = Refusals(clock)
    with capture_logs() as logs:
        for _ in range(3 * WARN_EVERY_S):
            refusals.note("Wrong secret.")
            refusals.clear()
            await asyncio.sleep(1)
    assert len(logs) == 3
