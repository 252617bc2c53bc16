import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.scope import Repository, Scope
from hostler.github.jobs import webhooks
from tests.github.servers import ACME, client, serving

API = Repository("acme/api", public=False, enterprise="big", id=102, owner_id=101)


def start(github, **options):
    runner = github.register("acme", f"r{len(github.runners)}", ["started"])
    github.connect(runner)
    job = github.queue_job("acme/api", ["started"], **options)
    github.pick_up(runner)
    return job


async def test_a_job_reads_as_its_webhook_does_but_settled(github, api, clock):
    job = start(github, name="build (é)")
    body = json.dumps(github.payload("in_progress", job)).encode()
    clock.now += 5
    announced = webhooks.parse("workflow_job", "application/json", body, clock())
    assert (announced.name, announced.runner_name) == ("build (é)", "r0")
    assert await api.jobs.read(API, job.id) == replace(announced, settled=True)


async def test_a_gated_job_reads_as_waiting_until_it_is_approved(github, api):
    job = github.queue_job("acme/api", ["linux"], environment="production")
    assert (await api.jobs.read(API, job.id)).status == "waiting"
    github.approve_job(job)
    assert (await api.jobs.read(API, job.id)).status == "queued"


async def test_only_a_404_means_that_there_is_no_such_job(github, api):
    assert await api.jobs.read(API, 1) is None
    for status, kind in [(500, Unavailable), (403, Refused)]:
        github.fail("GET", "jobs", status)
        with pytest.raises(kind):
            await api.jobs.read(API, 1)


async def test_an_app_that_is_not_installed_is_not_mistaken_for_a_missing_job(github, log_in):
    api = await log_in(github.add_app(accounts=[]))
    with pytest.raises(Refused, match="Install the App"):
        await api.jobs.read(API, 1)


async def test_polling_finds_every_job_of_queued_and_running_runs(github, api):
    queued = github.queue_job("acme/api", ["Linux"])
    running = start(github)
    matrix = [github.queue_job("acme/api", ["linux"], run_id=running.run_id) for _ in range(120)]
    github.cancel_job(matrix[0])
    github.cancel_job(github.queue_job("acme/api", ["linux"]))
    facts = await api.jobs.of_open_runs(API)
    assert [(fact.id, fact.status) for fact in facts] == [
        (job.id, job.status) for job in (queued, running, *matrix)
    ]
    assert (facts[0].labels, facts[0].repository, facts[0].settled) == (("linux",), API, False)


async def test_polling_reads_every_page_of_runs(github, api, monkeypatch):
    monkeypatch.setattr("hostler.github.client.rest.PER_PAGE", 3)
    ids = {github.queue_job("acme/api", ["linux"]).id for _ in range(7)}
    assert {fact.id for fact in await api.jobs.of_open_runs(API)} == ids


async def test_an_unchanged_poll_is_free_and_its_facts_are_fresh(github, api, clock, calls):
    github.queue_job("acme/api", ["linux"])
    [first] = await api.jobs.of_open_runs(API)
    quotas = api.budget().quotas
    calls()
    clock.now += 60
    assert await api.jobs.of_open_runs(API) == [replace(first, seen_at=clock())]
    assert calls() == ["GET runs 304"] * 4 + ["GET jobs 304"]
    assert api.budget().quotas == quotas


async def test_a_fact_is_as_old_as_its_request_not_its_reply(github, api, clock, monkeypatch):
    job = github.queue_job("acme/api", ["linux"])
    identify, asked_at = github.auth.identify, clock()

    def slowly(authorization):
        clock.now += 5
        return identify(authorization)

    monkeypatch.setattr(github.auth, "identify", slowly)
    assert (await api.jobs.read(API, job.id)).seen_at == asked_at
    assert (await api.jobs.of_open_runs(API))[0].seen_at == asked_at + 25


async def test_a_run_that_vanishes_is_skipped_but_an_outage_raises(github, api):
    kept, vanished = (github.queue_job("acme/api", ["linux"]) for _ in range(2))
    github.fail("GET", f"{vanished.run_id}/jobs", 404)
    assert [fact.id for fact in await api.jobs.of_open_runs(API)] == [kept.id]
    github.fail("GET", f"{vanished.run_id}/jobs", 502)
    with pytest.raises(Unavailable):
        await api.jobs.of_open_runs(API)


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("as_app", [True, False])
async def test_a_repository_without_actions_access_names_the_permission(
    github, log_in, as_app, status
):
    api = await log_in(github.add_app() if as_app else None)
    github.fail("GET", "runs", status)
    with pytest.raises(Refused, match=r'acme/api.*"Actions: read"'):
        await api.jobs.of_open_runs(API)


async def test_a_repository_scope_needs_no_call_and_its_runs_tell_its_visibility(
    github, api, calls
):
    site = github.add_repository("acme/Site", public=True)
    github.queue_job("acme/site", ["linux"])
    [repository] = await api.jobs.repositories(Scope("acme/site"))
    assert not await api.jobs.repositories(Scope("enterprises/big"))
    assert calls() == []
    [fact] = await api.jobs.of_open_runs(repository)
    assert fact.repository == Repository("acme/Site", public=True, id=site.id, owner_id=101)


@pytest.mark.parametrize("as_app", [True, False])
async def test_an_organisations_repositories_are_kept_for_a_few_minutes(
    github, log_in, clock, as_app
):
    github.add_repository("other/api")
    for number in range(99):  # which fills a page exactly
        github.add_repository(f"acme/r{number}")
    api = await log_in(github.add_app() if as_app else None)
    assert len(await api.jobs.repositories(ACME)) == 100
    new = github.add_repository("acme/new", public=True)
    assert len(await api.jobs.repositories(ACME)) == 100
    clock.now += 301
    assert list(await api.jobs.repositories(ACME))[100:] == [
        Repository("acme/new", public=True, id=new.id, owner_id=new.owner.id)
    ]


async def test_archived_and_disabled_repositories_are_left_out():
    listed = [
        {"full_name": f"acme/{state}", "private": True, state: True}
        for state in ("archived", "fork", "disabled")
    ]
    async with serving(lambda _: web.json_response(listed)) as (url, _), client(url) as api:
        assert [each.name for each in await api.jobs.repositories(ACME)] == ["acme/fork"]


async def test_a_run_that_only_awaits_approval_is_read_ever_less_often(api, github, clock):
    gated = github.queue_job("acme/api", ["linux"], environment="production")
    listed = []
    for pause_s in (0, 600, 30, 31, 1):
        clock.now += pause_s
        listed.append(len(await api.jobs.of_open_runs(API)))
    assert listed == [1, 1, 0, 1, 0]
    github.approve_job(gated)
    assert [fact.status for fact in await api.jobs.of_open_runs(API)] == ["queued"]


async def test_empty_listings_cost_no_quota_under_a_new_token_or_in_a_new_repository(
    github, log_in, clock, calls
):
    api, web = await log_in(github.add_app()), Repository("acme/web", public=False)
    github.add_repository(web.name)
    await api.jobs.of_open_runs(API)
    clock.now += 3600
    calls()
    assert await api.jobs.of_open_runs(API) == await api.jobs.of_open_runs(web) == []
    assert set(calls()) == {"POST access_tokens 201", "GET runs 304"}
    github.add_repository("acme/new")
    job = github.queue_job("acme/new", ["linux"])
    [fact] = await api.jobs.of_open_runs(Repository("acme/new", public=False))
    assert fact.id == job.id


async def test_etags_that_cannot_be_worked_out_serve_until_the_token_changes(
    github, log_in, clock, calls
):
    api = await log_in(github.add_app())
    await api.jobs.of_open_runs(API)
    github.gateway.etag_salt = "GitHub has changed its ways"
    for pause_s, answer in [(0, 200), (60, 304), (3600, 200), (60, 304)]:
        clock.now += pause_s
        calls()
        await api.jobs.of_open_runs(API)
        assert [call for call in calls() if "runs" in call][:3] == [f"GET runs {answer}"] * 3


def queue_in_a_pending_run(github):
    job = github.queue_job("acme/api", ["linux"])
    github.runs[job.run_id].pending = True
    return job


async def test_a_pending_runs_queued_job_is_found_at_once_beside_another_run(github, api):
    await api.jobs.of_open_runs(API)
    holder, job = start(github), queue_in_a_pending_run(github)
    assert [fact.id for fact in await api.jobs.of_open_runs(API)] == [holder.id, job.id]
    github.finish_job(holder)
    for _ in range(6):
        assert [fact.id for fact in await api.jobs.of_open_runs(API)] == [job.id]


@pytest.mark.parametrize("earlier_polls", range(6))
async def test_a_pending_run_that_is_alone_is_found_within_five_polls(github, api, earlier_polls):
    for _ in range(earlier_polls):
        await api.jobs.of_open_runs(API)
    job = queue_in_a_pending_run(github)
    assert github.runs[job.run_id].status == "pending"
    polls = [await api.jobs.of_open_runs(API) for _ in range(5)]
    assert [fact.id for fact in polls[-1]] == [job.id]


async def test_an_idle_repository_costs_a_fourth_request_once_in_five_polls(api, calls):
    for _ in range(10):
        await api.jobs.of_open_runs(API)
    assert len(calls()) == 32
