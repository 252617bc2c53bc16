import pytest

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.jobs import PastJob
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import AppAuth, GitHubSettings, Network, TokenAuth
from hostler.github.client import rest
from hostler.github.jobs import past
from tests.support.github.openapi import violations
from tests.support.github.past import ran


@pytest.fixture
def fetch(github, clock):
    """Adds to `jobs` as they come, so that a test can see what a failure left."""

    async def fetch(jobs=None, *, since=0, known=(), auth=None, repository="acme/api"):
        jobs = [] if jobs is None else jobs
        auth = auth or TokenAuth(Secret(github.token))
        settings = GitHubSettings(url=github.url, auth=auth, scopes=())
        async with past.open_past(settings, Network(), clock) as reader:
            async for batch in reader.jobs(Scope(repository), since, clock(), known):
                jobs += batch.jobs
        return jobs

    return fetch


def history(github, clock, gaps_s):
    """A run of one job after each gap. Their ids, the newest first."""
    ids = []
    for gap_s in gaps_s:
        clock.now += gap_s
        ids.insert(0, ran(github, clock()).id)
    return ids


@pytest.mark.parametrize("as_app", [False, True])
async def test_a_job_is_queued_at_its_creation_and_lasts_from_its_start(
    github, clock, fetch, as_app
):
    job = ran(github, clock() - 500, wait_s=30, duration_s=90, labels=["Linux"], name="test")
    app = as_app and github.add_app()
    [fetched] = await fetch(auth=app and AppAuth(str(app.id), Secret(app.private_key)))
    assert fetched == PastJob(
        id=job.id,
        run_id=job.run_id,
        repository="acme/api",
        workflow=github.payload("completed", job)["workflow_job"]["workflow_name"],
        name="test",
        labels=("linux",),
        queued_at=clock() - 500,
        duration_s=90,
    )


async def test_its_requests_are_ones_that_github_describes(shared_data, github, clock, fetch):
    ran(github, clock() - 500)
    await fetch()
    assert len(github.requests) == 2
    assert violations(shared_data, github.requests) == []


async def test_only_jobs_that_ran_in_the_periods_finished_runs_count(github, clock, fetch):
    ran(github, clock() - 2000)
    wanted = ran(github, clock() - 900)
    github.cancel_job(github.queue_job("acme/api", ["linux"], run_id=wanted.run_id))
    unfinished = ran(github, clock() - 800)
    github.queue_job("acme/api", ["linux"], run_id=unfinished.run_id)
    assert [job.id for job in await fetch(since=clock() - 1000)] == [wanted.id]


async def test_a_second_attempt_adds_only_the_job_that_ran_again(github, clock, fetch):
    passed = ran(github, clock() - 900, name="lint")
    failed = ran(github, clock() - 900, name="test", run_id=passed.run_id)
    again = ran(github, clock() - 300, job=github.rerun_job(failed))
    assert {job.id for job in await fetch()} == {passed.id, failed.id, again.id}


@pytest.mark.parametrize("gaps_s", [[60] * 25, [1, 0, 0] * 8, [9, *[0] * 8, 9, *[0] * 8]])
async def test_every_run_is_read_once_though_a_listing_is_cut_short(
    github, clock, fetch, monkeypatch, gaps_s
):
    monkeypatch.setattr(rest, "PER_PAGE", 4)
    monkeypatch.setattr("hostler.demo.github.rest.MAX_FILTERED_RUNS", 12)
    ids = history(github, clock, gaps_s)
    assert [job.id for job in await fetch()] == ids


async def test_a_fetch_leaves_quota_for_a_coordinator_and_goes_on_where_it_stopped(
    github, clock, fetch, calls
):
    github.limits.per_hour = 50
    ids, jobs = history(github, clock, [60] * 50), []
    with pytest.raises(Unavailable, match=r"of GitHub's 50 calls an hour are left.*More come at"):
        await fetch(jobs)
    spent = calls()
    assert all(call.endswith("200") for call in spent)
    assert len(spent) <= 50 * (1 - past.LEFT_ALONE) + past.RUNS_AT_ONCE
    assert 0 < len(jobs) < 50

    clock.now += 3601
    await fetch(jobs, known={job.run_id for job in jobs})
    assert [job.id for job in jobs] == ids


async def test_a_passing_fault_is_retried_and_a_lasting_one_is_not_for_ever(
    github, clock, fetch, monkeypatch
):
    monkeypatch.setattr("hostler.github.client.messages.RETRY_AFTER_S", 0)
    ids = history(github, clock, [60] * 3)
    github.fail("GET", "/jobs", 502)
    assert [job.id for job in await fetch()] == ids
    github.fail("GET", "/jobs", 502, times=100)
    with pytest.raises(Unavailable, match="502"):
        await fetch()


async def test_a_deleted_run_is_passed_over_but_a_missing_repository_is_named(github, clock, fetch):
    kept, deleted = ran(github, clock() - 900), ran(github, clock() - 800)
    github.fail("GET", f"/{deleted.run_id}/jobs", 404)
    assert [job.id for job in await fetch()] == [kept.id]
    with pytest.raises(Refused, match=r"acme/ipa exists.*Actions"):
        await fetch(repository="acme/ipa")
