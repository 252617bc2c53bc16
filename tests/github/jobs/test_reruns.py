import pytest

from hostler.core.model.audience import Place
from hostler.core.model.errors import Refused
from tests.core.samples import ACME, API
from tests.support.github.openapi import violations


@pytest.fixture
def job(github):
    job = github.queue_job("acme/api", ["linux"])
    github.finish_job(job, "failure")
    return job


async def test_a_rerun_without_the_permission_names_it(github, log_in, clock, job):
    app = github.add_app()
    api = await log_in(app)
    with pytest.raises(Refused, match='permission "Actions: read and write"'):
        await api.jobs.rerun(API, job.id)
    app.writes_actions = True
    assert await api.jobs.rerun(API, job.id)


async def test_reruns_and_group_lists_are_asked_for_as_github_describes(
    shared_data, github, api, job
):
    github.add_runner_group("acme", "restricted", ["acme/api"])
    assert await api.jobs.rerun(API, job.id)
    assert len(await api.jobs.of_attempts(API, job.run_id)) == 2
    audience = await api.runners.audience(Place(ACME, "Restricted"))
    assert list(audience.repositories) == ["acme/api"]
    assert violations(shared_data, github.requests) == []
