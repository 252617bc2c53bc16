"""Whatever a parser is given, it gives a value or its one error; and what we encode, it decodes."""

import base64
import dataclasses
import json
import zlib
from contextlib import suppress
from urllib.parse import urlencode

import msgspec
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hostler.agent.link import messages
from hostler.agent.link.joining import Address, Token, read_token
from hostler.agent.link.trust import Trust
from hostler.config.errors import ConfigError
from hostler.config.values import duration_s
from hostler.core.lifecycle.reports import MAX_SEQ, read_report
from hostler.core.model.errors import Malformed, Refused
from hostler.core.model.jobs import JobFact
from hostler.core.timer import spoken
from hostler.github.jobs import webhooks
from hostler.github.jobs.webhooks import parse
from hostler.guest.mail.mailbox import MailboxAway, read_orders, write_report
from hostler.guest.protocol import (
    MAX_DETAIL_CHARS,
    MAX_LOG_CHARS,
    Download,
    Orders,
    Report,
    RunnerOrder,
)

seeded = settings(
    derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(HealthCheck)
)
DEEP = b"[" * 100_000

texts = st.text(max_size=12)
counts = st.integers(0, MAX_SEQ)
ODD = [None, True, -1, 2**64, 1e308, float("nan"), "", "\ud800", "\0", "x" * 9000, [], {}, [[1]]]
ODD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", {"name": 1}, "../..", "1"]
values = st.sampled_from(ODD) | st.integers() | texts


def places(document):
    """Each container in a document, with each of its keys."""
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


@st.composite
def damaged(draw, whole):
    start = draw(st.integers(0, len(whole)))
    return whole[:start] + draw(st.binary(max_size=4)) + whole[start + draw(st.integers(0, 4)) :]


@st.composite
def altered(draw, sound):
    document = json.loads(sound)
    container, key = draw(st.sampled_from(list(places(document))))
    container[key] = draw(values)
    if not draw(st.integers(0, 4)):
        del container[key]
    return json.dumps(document).encode()


def spoilt(*documents):
    """JSON that is nearly right, which gets further into a parser than noise does."""
    sound = st.sampled_from([msgspec.json.encode(each) for each in documents])
    return sound.flatmap(altered) | sound.flatmap(damaged)


JOB = {"id": 7, "run_id": 3, "run_attempt": 1, "labels": ["Linux"], "status": "completed"}
JOB |= {"name": "build", "runner_name": "r", "conclusion": "failure", "steps": [{"conclusion": ""}]}
EVENT = {
    "action": "completed",
    "workflow_job": JOB | {"created_at": "2026-01-01T00:00:00Z"},
    "repository": {"full_name": "acme/api", "private": True},
    "enterprise": {"slug": "big"},
    "deployment": {},
}


@settings(seeded, max_examples=200)
@given(spoilt(EVENT), st.booleans())
@example(b'{"x":' + DEEP, False)
def test_a_webhook_is_malformed_or_gives_a_fact_that_can_be_stored(body, as_form):
    kind = "application/x-www-form-urlencoded" if as_form else "application/json"
    body = urlencode({"payload": body}).encode() if as_form else body
    with suppress(webhooks.Malformed):
        fact = parse("workflow_job", kind, body, 1.0)
        assert msgspec.json.decode(msgspec.json.encode(fact), type=JobFact | None) == fact


PIECES = ["1", "0", ".", "9" * 30, " ", "-", "e", "h", "m", "s", "ms", "days", "inf", "٣", "\n"]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join) | texts)
def test_a_duration_is_a_mistake_or_within_its_bounds(text):
    with suppress(ConfigError):
        assert 0.001 <= duration_s(text) <= 3650 * 86400


@seeded
@given(
    st.integers(1, 23), st.sampled_from([(60, 1), (3600, 60), (86400, 3600)]), st.integers(0, 23)
)
def test_a_duration_that_we_print_reads_back(many, units, rest):
    seconds = many * units[0] + rest * units[1]
    assert duration_s(spoken(seconds)) == seconds


OFFER = messages.Offer(driver="qemu", labels=frozenset({"linux"}), slots=2, isolates=True)
GONE = messages.RunnerEvent("m", {"seq": 1}, messages.Departure("off", "log"))
shapes = st.builds(messages.Shape, image=texts, cpus=st.none() | st.floats(0, 512))
timeouts = st.builds(messages.Timeouts, st.floats(0, 1e9), st.floats(0, 1e9))
documents = st.dictionaries(texts, counts | texts, max_size=3)
events = st.builds(messages.RunnerEvent, id=texts, report=st.none() | documents)


@settings(seeded, max_examples=200)
@given(
    spoilt(
        messages.Status(OFFER, (GONE,)),
        messages.CreateRunner("m", messages.Shape("image", 2.0), b"zip", messages.Timeouts(1, 2)),
        messages.SendOrders("m", 1, {"seq": 1}),
        messages.Ack("m", "no"),
    )
)
@example(b'{"type":"runner_event","version":1,"id":"m","report":{"x":' + DEEP)
def test_an_agents_message_is_malformed_or_can_be_passed_on(data):
    with suppress(Malformed):
        if message := messages.decode(data):
            assert type(messages.decode(messages.encode(message))) is type(message)


@seeded
@given(
    st.builds(messages.CreateRunner, id=texts, shape=shapes, bundle=st.binary(), timeouts=timeouts)
    | st.builds(messages.DestroyRunner, id=texts)
    | st.builds(messages.SendOrders, id=texts, seq=counts, orders=documents)
    | st.builds(messages.Ack, id=texts, error=texts, full=st.booleans())
    | events
    | st.lists(events, max_size=3).map(lambda each: messages.Status(OFFER, tuple(each)))
)
def test_an_agents_message_decodes_as_it_was_encoded(message):
    assert messages.decode(messages.encode(message)) == message


@settings(seeded, max_examples=200)
@given(altered(write_report(Report(1))))
@example(b'{"seq": 1, "log": "\\ud800"}')
@example(b'{"seq": 1, "log": ' + DEEP)
def test_a_report_is_malformed_or_is_bounded_and_can_be_stored(data):
    frame = b'{"type": "runner_event", "version": 1, "id": "m", "report": %b}' % data
    with suppress(Malformed):
        report = read_report(messages.decode(frame).report)
        assert len(report.detail) <= MAX_DETAIL_CHARS
        assert len(report.log) <= MAX_LOG_CHARS
        assert msgspec.json.decode(msgspec.json.encode(report), type=Report) == report


@seeded
@given(st.builds(Report, seq=counts, jobs=counts, signal=..., ending=..., busy=..., log=texts))
def test_a_report_reads_as_the_guest_wrote_it(report):
    assert read_report(json.loads(write_report(report))) == report


RUNNER = RunnerOrder("r", "jit", labels=("linux",), download=Download("https://x.test", "00"))


@settings(seeded, max_examples=200)
@given(spoilt(Orders(1, 60, RUNNER)))
@example(DEEP)
def test_orders_are_unreadable_or_have_a_deadline(body):
    with suppress(MailboxAway):
        orders = read_orders(body)
        assert isinstance(orders.seq, int)
        assert abs(orders.wait_s) < float("inf")


@seeded
@given(
    st.builds(Orders, seq=counts, wait_s=st.floats(0, 1e9), stop=..., release=counts),
    st.none() | st.builds(RunnerOrder, name=texts, token=texts, labels=..., download=...),
)
def test_orders_read_as_the_coordinator_wrote_them(orders, runner):
    orders = dataclasses.replace(orders, runner=runner)
    assert read_orders(msgspec.json.encode(orders)) == orders


TOKEN = Token(Address("https://ci.example.com", Trust(b"pin", (b"der",))), "secret")


def wrapped(document):
    return "hostler1_" + base64.urlsafe_b64encode(zlib.compress(document)).decode()


@settings(seeded, max_examples=200)
@given(
    damaged(TOKEN.encode().encode()).map(lambda text: text.decode("latin-1"))
    | damaged(msgspec.msgpack.encode(TOKEN)).map(wrapped)
)
@example(wrapped(b"\x81\xa1x" + b"\x91" * 60_000))
def test_a_join_token_is_refused_or_whole(pasted):
    with suppress(Refused):
        token = read_token(pasted)
        assert read_token(token.encode()) == token


@seeded
@given(texts, texts, st.builds(Trust, sha256=st.binary(), authorities=...), st.integers(0, 99))
def test_a_join_token_survives_a_line_break_anywhere(url, secret, trust, at):
    token = Token(Address(url, trust), secret)
    assert read_token(f"{token.encode()[:at]}\r\n {token.encode()[at:]}") == token
