"""The delivery log, read from the stand-in."""

import pytest
from aiohttp import web

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.scope import Repository, Scope
from hostler.github.jobs import deliveries
from hostler.github.jobs.pending import IDLE_POLLS
from tests.github.servers import ACME, serving
from tests.support.github.openapi import violations

API = Repository("acme/api", public=False, enterprise="big", id=102, owner_id=101)
URL = "https://ci.example.test/webhook"


def log(hook, job, status, action="queued"):
    """Log an attempt without making it."""
    delivery = hook.build(job, action)
    hook.record(delivery, status)
    return delivery


def silent_hook(github, url=URL, owner="acme"):
    hook = github.add_webhook(url, "secret", owner=owner)
    hook.drop = lambda _: True
    return hook


@pytest.mark.parametrize("path", [None, "acme", "acme/api"])
async def test_a_failed_delivery_names_its_repository_once(github, log_in, shared_data, path):
    app = None if path else github.add_app()
    api, scope = await log_in(app), path and Scope(path)
    async with serving(lambda _: web.Response(status=503)) as (url, _):
        hook = github.add_webhook(f"{url}/webhook", "secret", owner=path or app)
        github.queue_job("acme/api", ["linux"])
        await hook.settled()
    assert await api.jobs.undelivered(scope, hook.url) == [API]
    assert await api.jobs.undelivered(scope, hook.url) == []
    assert [call.status for call in github.requests] == [200, 200, 200, 304]
    described = [call for call in github.requests if not call.path.endswith("/hooks")]
    assert violations(shared_data, described) == []


async def test_only_queued_events_that_never_reached_us_count(github, api):
    ours, theirs = silent_hook(github), silent_hook(github, "https://other.example.test/webhook")
    jobs = {}
    for name in ("timed-out", "arrived", "redelivered", "completed", "theirs"):
        github.add_repository(f"acme/{name}")
        jobs[name] = github.queue_job(f"acme/{name}", ["linux"])
    for _ in range(3):
        log(ours, jobs["timed-out"], 0)
    log(ours, jobs["arrived"], 200)
    ours.record(log(ours, jobs["redelivered"], 502), 200)
    log(ours, jobs["completed"], 502, "completed")
    log(theirs, jobs["theirs"], 502)
    assert [each.name for each in await api.jobs.undelivered(ACME, URL)] == ["acme/timed-out"]


async def test_the_log_is_read_back_to_the_last_reading_and_within_a_bound(
    github, api, clock, calls, monkeypatch
):
    monkeypatch.setattr(deliveries, "MAX_PAGES", 2)
    hook, job = silent_hook(github), github.queue_job("acme/api", ["linux"])

    def bury(count):
        delivered = hook.build(job)
        log(hook, job, 502)
        for _ in range(count):
            clock.now += 2
            hook.record(delivered, 200)

    bury(200)
    assert await api.jobs.undelivered(ACME, URL) == []
    bury(110)
    assert await api.jobs.undelivered(ACME, URL) == [API]
    calls()
    assert await api.jobs.undelivered(ACME, URL) == []
    assert calls() == ["GET deliveries 304"]


async def test_a_reading_that_fails_halfway_loses_nothing(github, api):
    log(silent_hook(github), github.queue_job("acme/api", ["linux"]), 502)
    github.fail("GET", r"/deliveries/\d+")
    with pytest.raises(Unavailable):
        await api.jobs.undelivered(ACME, URL)
    assert await api.jobs.undelivered(ACME, URL) == [API]


async def test_without_the_permission_it_is_asked_for_once_an_hour(github, api, clock, calls):
    github.fail("GET", "/hooks$", 404)
    for _ in range(2):
        with pytest.raises(Refused, match="admin:org_hook"):
            await api.jobs.undelivered(ACME, URL)
    clock.now += 3601
    assert await api.jobs.undelivered(ACME, URL) == []
    assert calls() == ["GET hooks 404", "GET hooks 200"]


async def test_a_failed_delivery_has_the_next_poll_list_pending_runs(github, api):
    for _ in range(IDLE_POLLS):
        await api.jobs.of_open_runs(API)
        if github.requests[-1].query["status"] == "pending":
            break
    hook, job = silent_hook(github), github.queue_job("acme/api", ["linux"])
    github.runs[job.run_id].pending = True
    log(hook, job, 503)
    assert not await api.jobs.of_open_runs(API)
    await api.jobs.undelivered(ACME, URL)
    assert [fact.id for fact in await api.jobs.of_open_runs(API)] == [job.id]
