"""The routes of a real `serve` that has no agent, so jobs stay where the webhooks put them."""

import asyncio
import functools
import gzip
import hmac
import json
import resource
from contextlib import ExitStack
from urllib.parse import urlencode

import aiohttp
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hostler.web.api.state import PAGE
from hostler.web.webhook.route import MAX_AT_ONCE, MAX_IN_MEMORY_BYTES, MAX_ON_DISK
from tests.support.serve import ON_DEMAND, SECRET, TOKEN
from tests.support.waiting import until

MIB = 2**20
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
async def http(serve):
    serve.configure(ON_DEMAND, slots=0)
    serve.webhook.drop = lambda _: True
    serve.github.fail("GET", "/repos", 502, times=10_000)
    await serve.start()
    async with aiohttp.ClientSession(serve.url) as session:
        yield session


@functools.lru_cache(2)  # Signing a large body afresh would hold up the senders of the others.
def signature(secret, body):
    return "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()


async def post(http, body, *, secret=SECRET, event="workflow_job", data=None, **headers):
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": signature(secret, body),
    } | {name.replace("_", "-"): value for name, value in headers.items()}
    async with http.post("/webhook", data=data or body, headers=headers) as response:
        return response.status


async def chunks(body):
    for start in range(0, len(body), MIB):
        yield body[start : start + MIB]


async def send(serve, held, request):
    """Send raw bytes on a connection that stays open until `held` closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", serve.port)
    held.callback(lambda: writer.transport.abort())  # a writer that is dropped closes
    writer.write(request)
    return reader


async def test_each_kind_of_delivery_gets_its_status(serve, http):
    job, unmatched = serve.queue(), serve.queue(labels=["gpu"])
    body = serve.webhook.build(job).body
    form = urlencode({"payload": serve.webhook.build(unmatched).body}).encode()
    assert await post(http, body, secret="wrong") == 401
    assert await post(http, body, X_Hub_Signature_256="sha256=é") == 401
    assert await post(http, body, data=gzip.compress(body), Content_Encoding="gzip") == 401
    assert (await serve.get("/api/v1/jobs"))["jobs"] == []

    assert [await post(http, body), await post(http, body)] == [200, 200]
    assert await post(http, form, Content_Type=FORM) == 200
    assert await post(http, b'{"zen": "Keep it simple."}', event="ping") == 200
    assert await post(http, body[:-1]) == await post(http, b'{"action": "queued"}') == 400
    await until(lambda: "no pool matches" in serve.log)

    seen = await serve.get(f"/api/v1/jobs/{job.id}")
    assert (seen["status"], seen["pool"], seen["machine_id"]) == ("queued", "linux", None)
    assert "no agent is connected" in seen["explanation"]
    assert (await serve.get(f"/api/v1/jobs/{unmatched.id}"))["pool"] is None
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(await serve.get("/metrics"))
        for sample in family.samples
    }
    assert samples["hostler_webhooks_total", "401"] == 3
    assert samples["hostler_jobs_queued", "linux"] == 1
    assert samples["hostler_tasks",] > 1


async def test_every_example_payload_gets_200(http, shared_data):
    for path in sorted(shared_data.glob("webhooks/*.json")):
        assert await post(http, path.read_bytes(), event=path.name.partition(".")[0]) == 200, path


async def test_the_limit_is_25_mib_and_memory_stays_bounded(serve, http):
    body = serve.webhook.build(serve.queue()).body.ljust(25 * MIB)
    over = body + b" "
    assert await post(http, over, data=chunks(over), Content_Length=str(len(over))) == 413
    assert await post(http, over, data=chunks(over)) == 413

    async def deliver(secret):
        # A busy host can stall these senders, which are then rightly evicted: see test_slots.py.
        for _ in range(5):
            if (status := await post(http, body, data=chunks(body), secret=secret)) != 408:
                break
        return status

    process = psutil.Process(serve.process.pid)
    before = peak = process.memory_info().rss
    sending = asyncio.gather(*map(deliver, [SECRET, "wrong"] * 12))
    while not sending.done():
        peak = max(peak, process.memory_info().rss)
        await asyncio.wait([sending], timeout=0.01)
    assert sending.result() == [200, 401] * 12
    assert peak - before < 100 * MIB


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_webhook_that_cannot_be_stored_gets_503(serve, http):
    body = serve.webhook.build(serve.queue()).body
    limits = resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    assert (await post(http, body), (await http.get("/healthz")).status) == (503, 503)
    resource.prlimit(serve.process.pid, resource.RLIMIT_FSIZE, limits)
    assert (await post(http, body), (await http.get("/healthz")).status) == (200, 200)


async def test_only_health_and_the_webhook_need_no_token(http):
    assert (await http.get("/healthz")).status == 200
    for path in ("/metrics", "/api/v1/status", "/api/v1/machines", "/api/v1/jobs/1", "/new"):
        for given in ("", "Bearer", "Bearer é", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN):
            assert (await http.get(path, headers={"Authorization": given})).status == 401
    headers = {"Authorization": f"bearer {TOKEN}"}
    answers = {"status": 200, "jobs/1": 404, "jobs/x": 404, "machines?all=1&cursor=x": 400}
    for path, status in answers.items():
        assert (await http.get(f"/api/v1/{path}", headers=headers)).status == status


async def test_stalled_senders_make_way_for_a_prompt_one(serve, http):
    head = b"POST /webhook HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % MIB
    # Every place is taken, in memory and on disk, and the prompt body needs one of each.
    sizes = [0] * (MAX_AT_ONCE - MAX_ON_DISK) + [MAX_IN_MEMORY_BYTES + 1] * MAX_ON_DISK
    body = serve.webhook.build(serve.queue()).body.ljust(2 * MAX_IN_MEMORY_BYTES)
    with ExitStack() as held:
        stalled = [await send(serve, held, head + b" " * size) for size in sizes]
        await serve.get("/healthz")
        assert await post(http, body) == 200
        answers = [asyncio.create_task(reader.readline()) for reader in stalled]
        first, _ = await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
        for answer in answers:
            answer.cancel()
    assert b" 408 " in first.pop().result()


async def test_broken_http_leaves_neither_a_traceback_nor_the_token_in_the_log(serve, http):
    chunked = "POST /webhook HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    with ExitStack() as held:
        for request in (
            f"GET /metrics HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\r\n\r\n",
            "GET /healthz HTTP/1.1\r\nno colon\r\n\r\n",
            chunked + "no size\r\n",
        ):
            assert b" 400 " in await (await send(serve, held, request.encode())).readline()
    assert TOKEN not in serve.log
    assert "Traceback" not in serve.log


async def test_refused_deliveries_are_a_problem_until_a_signed_one_arrives(serve, http):
    async def shown():
        return any("webhook_secret" in p for p in (await serve.get("/api/v1/status"))["problems"])

    assert (await http.post("/webhook", data=b"not from GitHub")).status == 401
    assert not await shown()
    for _ in range(3):
        assert await post(http, b"{}", event="ping", secret="wrong") == 401
    assert await shown()
    assert serve.log.count("refused a webhook") == 1
    assert await post(http, b"{}", event="ping") == 200
    assert not await shown()


async def test_a_delivery_while_webhooks_are_off_shows_in_status(serve):
    serve.configure(ON_DEMAND, github={"webhook_secret": None}, slots=0)
    await serve.start()
    serve.queue()
    await until(lambda: "refused a webhook" in serve.log, timeout=10)
    _, out, _ = await serve.cli("status")
    assert "Webhooks are off" in out


async def test_a_delivery_to_another_path_is_told_the_right_one(http):
    for path in ("/webhook/", "/", "/metrics"):
        response = await http.post(path, headers={"X-GitHub-Event": "ping"})
        assert (response.status, "/webhook" in await response.text()) == (404, True)


async def test_a_pool_with_no_safe_place_and_an_open_state_dir_are_warned_of_at_start(serve):
    serve.configure(ON_DEMAND, slots=0)
    serve.github.groups["acme"][0].allows_public = True
    serve.github.groups["acme"][0].chosen_workflows = True
    (serve.folder / ".hostler").mkdir()
    (serve.folder / ".hostler").chmod(0o755)
    await serve.start()
    await until(lambda: "no safe place" in serve.log, timeout=10)
    [problem] = (await serve.get("/api/v1/status"))["problems"]
    assert "pool linux" in problem
    assert "hostler_problems 1.0" in await serve.get("/metrics")
    assert "chmod 700" in serve.log


async def test_history_comes_a_page_at_a_time(serve, http):
    jobs = [serve.queue() for _ in range(PAGE + 5)]
    for job in jobs[1:]:
        serve.github.cancel_job(job)
    for job in reversed(jobs):
        assert await post(http, serve.webhook.build(job).body) == 200
    await until(lambda: "job queued" in serve.log)

    assert len((await serve.get("/api/v1/jobs?all=1"))["jobs"]) == 1 + PAGE
    _, out, _ = await serve.cli("jobs", "--all", "--json")
    assert [job["id"] for job in json.loads(out)["jobs"]] == [job.id for job in jobs]
