"""The budget on virtual time, over a transport that answers as each test tells it to."""

import asyncio
import json
from collections import Counter

import pytest
from yarl import URL

from hostler.core.model.errors import Unavailable
from hostler.core.model.secret import Secret
from hostler.github.client.budget import MAX_WAIT_S, Budget, Priority, Quota, Ticket
from hostler.github.client.messages import Reply, Request
from tests.support.virtual import EPOCH, clock, virtual_time

JIT = ("POST", "/orgs/{owner}/actions/runners/generate-jitconfig")
RUNS = ("GET", "/repos/{owner}/{repo}/actions/runs")
SECONDARY = "You have exceeded a secondary rate limit."


class Wire:
    def __init__(self, latency_s=0.0):
        self.budget = Budget(self, clock)
        self.latency_s = latency_s
        self.skew_s = 0
        self.script = []  # the next replies; after them, a plain 200
        self.sent = []  # seconds from the start
        self.in_flight = self.most_in_flight = 0

    def github_time(self):
        return clock() + self.skew_s

    async def send(self, request, token):
        sent_at = clock()
        self.sent.append(round(sent_at - EPOCH, 3))
        status, headers, message = self.script.pop(0) if self.script else answer()
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await asyncio.sleep(self.latency_s)
        self.in_flight -= 1
        body = json.dumps({"message": message}).encode()
        return Reply(
            request=request, token=token, sent_at=sent_at, status=status, headers=headers, body=body
        )

    async def call(self, endpoint=RUNS, priority=Priority.REGISTRATION, account="acme"):
        ticket = Ticket(account, priority, clock() + MAX_WAIT_S)
        request = Request(*endpoint, URL("https://github.test/path"))
        return await self.budget.send(ticket, request, Secret("a-token"))

    async def burst(self, count, *args):
        calls = (self.call(*args) for _ in range(count))
        return await asyncio.gather(*calls, return_exceptions=True)

    async def refusal(self, *args):
        with pytest.raises(Unavailable) as caught:
            await self.call(*args)
        return caught.value


def answer(status=200, message="", *, left=None, reset_in=1200, resource="core", retry_after=None):
    headers = {"x-github-request-id": "AB:12"}
    if left is not None:
        headers |= {
            "x-ratelimit-limit": "5000",
            "x-ratelimit-remaining": str(left),
            "x-ratelimit-reset": str(int(EPOCH + reset_in)),
            "x-ratelimit-resource": resource,
        }
    if retry_after is not None:
        headers["retry-after"] = str(retry_after)
    return status, headers, message


@virtual_time
async def test_a_burst_of_100_registrations_leaves_at_once():
    wire = Wire(latency_s=0.5)
    await wire.burst(100, JIT)
    assert wire.sent == [0] * 100


@virtual_time
async def test_a_larger_burst_keeps_to_180_a_minute_and_100_in_flight():
    wire = Wire(latency_s=0.5)
    results = await wire.burst(400, JIT)
    assert Counter(int(at // 60) for at in wire.sent) == {0: 180, 1: 180}
    assert wire.most_in_flight == 100
    turned_away = [each for each in results if isinstance(each, Unavailable)]
    assert len(turned_away) == 40
    assert all(55 < each.retry_after_s <= 61 for each in turned_away)
    assert clock() - EPOCH <= MAX_WAIT_S


@virtual_time
async def test_points_are_counted_for_each_account_and_endpoint():
    wire = Wire()
    await wire.burst(180, JIT)
    await wire.call(JIT, Priority.REGISTRATION, "other")
    await wire.burst(901, RUNS)
    assert Counter(wire.sent) == {0: 180 + 1 + 900, 61: 1}


@virtual_time
async def test_slow_polling_neither_delays_a_registration_nor_waits_for_ever():
    wire = Wire(latency_s=25)
    polls = asyncio.create_task(wire.burst(200, RUNS, Priority.POLLING))
    await asyncio.sleep(1)
    await wire.call(JIT)
    assert clock() - EPOCH == 26
    assert Counter(type(each) for each in await polls) == {Reply: 30, Unavailable: 170}


@pytest.mark.parametrize(
    ("left", "allowed"),
    [
        (1001, {"polling", "clean-up", "registration"}),
        (1000, {"clean-up", "registration"}),
        (250, {"registration"}),
        (1, {"registration"}),
        (0, set()),
    ],
)
@virtual_time
async def test_as_the_quota_runs_low_polling_stops_first_and_registration_last(left, allowed):
    wire = Wire()
    wire.script = [answer(left=left)]
    await wire.call()
    for priority in Priority:
        if priority.label in allowed:
            assert (await wire.call(RUNS, priority)).ok
        else:
            error = await wire.refusal(RUNS, priority)
            assert error.retry_after_s == 1200
            assert f"{left} of 5000 core calls are left for acme" in str(error)
    assert wire.sent == [0] * (1 + len(allowed))


@virtual_time
async def test_a_burst_does_not_overdraw_the_last_of_a_quota():
    wire = Wire(latency_s=0.5)
    wire.script = [answer(left=left) for left in (3, 0, 2, 1)]  # replies overtake each other
    await wire.call()
    assert Counter(type(each) for each in await wire.burst(10)) == {Reply: 3, Unavailable: 7}


@virtual_time
async def test_quotas_are_kept_apart_by_account_and_resource():
    wire = Wire()
    wire.script = [answer(left=0), answer(left=9, resource="actions_runner_registration")]
    await wire.call()
    await wire.call(JIT)
    await wire.call(RUNS, Priority.POLLING, "other")
    await wire.refusal()
    assert wire.budget.usage().quotas == (
        Quota("acme", "actions_runner_registration", 9, 5000, EPOCH + 1200),
        Quota("acme", "core", 0, 5000, EPOCH + 1200),
    )


@virtual_time
async def test_an_endpoint_spends_the_resource_that_its_replies_name():
    wire = Wire()
    wire.script = [answer(left=5, resource="core"), answer(left=0, resource="core")]
    await wire.call(JIT)
    await wire.call(RUNS)
    await wire.refusal(JIT)


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize(
    ("limit", "wait_s"),
    [
        ({"retry_after": 7, "left": 40}, 7),
        ({"retry_after": 0}, 1),
        ({"left": 0, "reset_in": 30}, 30),
        ({"left": 0, "reset_in": -5}, 60),
        ({"message": SECONDARY, "left": 40}, 60),
        ({"message": SECONDARY, "retry_after": "soon"}, 60),
    ],
)
@virtual_time
async def test_a_short_limit_is_waited_out(status, limit, wait_s):
    wire = Wire()
    wire.script = [answer(status, **limit)]
    assert (await wire.call()).ok
    assert wire.sent == [0, wait_s]


@pytest.mark.parametrize("limit", [{"retry_after": 600}, {"left": 0, "reset_in": 600}])
@virtual_time
async def test_a_long_limit_fails_at_once_and_nothing_is_sent_until_it_ends(limit):
    wire = Wire()
    wire.script = [answer(403, **limit)]
    error = await wire.refusal()
    assert (error.retry_after_s, clock()) == (600, EPOCH)
    assert "AB:12" in str(error)
    await asyncio.sleep(500)
    assert (await wire.refusal()).retry_after_s == 100
    await asyncio.sleep(50)
    await wire.call()
    assert wire.sent == [0, 600]


@virtual_time
async def test_a_reset_is_timed_by_githubs_clock():
    wire = Wire()
    wire.skew_s = 1000
    wire.script = [answer(403, left=0, reset_in=1030)]
    await wire.call()
    assert wire.sent == [0, 30]


@virtual_time
async def test_a_secondary_limit_pauses_its_whole_account_and_no_other():
    wire = Wire()
    wire.script = [answer(429, retry_after=600)]
    await wire.refusal(JIT)
    assert "AB:12" in str(await wire.refusal(RUNS))
    assert (await wire.call(RUNS, Priority.POLLING, "other")).ok


@virtual_time
async def test_repeated_secondary_limits_back_off_until_a_call_succeeds():
    wire = Wire()
    wire.script = [*[answer(403, SECONDARY)] * 6, answer(), answer(403, SECONDARY)]
    for _ in range(5):
        await asyncio.sleep((await wire.refusal()).retry_after_s)
    await wire.call()
    await wire.call()
    gaps = [later - earlier for earlier, later in zip(wire.sent, wire.sent[1:], strict=False)]
    assert gaps == [60, 120, 240, 480, 900, 900, 0, 60]


@virtual_time
async def test_a_burst_that_is_refused_together_backs_off_once():
    wire = Wire(latency_s=1)
    wire.script = [answer(403, SECONDARY)] * 50
    assert all(reply.ok for reply in await wire.burst(50, JIT))
    assert Counter(wire.sent) == {0: 50, 61: 50}


@virtual_time
async def test_any_other_403_is_an_answer_and_pauses_nothing():
    wire = Wire()
    wire.script = [answer(403, "Resource not accessible by integration", left=4000)]
    assert (await wire.call()).status == 403
    await wire.call()
    assert wire.sent == [0, 0]


@virtual_time
async def test_unreadable_limit_headers_are_ignored():
    wire = Wire()
    wire.script = [answer(left="many"), answer(left=0, reset_in=10**30)]
    await wire.burst(3)
    assert (wire.sent, wire.budget.usage().quotas) == ([0, 0, 0], ())


@virtual_time
async def test_cancelled_calls_give_back_their_turn():
    wire = Wire(latency_s=10)
    wire.script = [answer(left=100)]
    await wire.call()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(wire.burst(150), 1)
    await wire.burst(100)
    assert wire.sent[-100:] == [11] * 100


@virtual_time
async def test_calls_are_counted_by_outcome():
    wire = Wire()
    wire.script = [answer(status) for status in (200, 304, 404, 502, 429, 201)]
    for _ in range(5):
        await wire.call()
    assert wire.budget.usage().calls == {
        "ok": 2,
        "not_modified": 1,
        "client_error": 1,
        "server_error": 1,
        "rate_limited": 1,
        "no_answer": 0,
    }
