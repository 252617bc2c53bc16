"""GitHub gives no jobs to a runner that is too old."""

import pytest

from tests.runner.sites import LABELS
from tests.runner.test_jobs import TRACE_ON
from tests.support.runners import OLD_RUNNER, RUNNER

pytestmark = pytest.mark.system


async def test_a_deprecated_runner_is_named_as_the_reason_even_with_the_trace_on(site, serve):
    site.github.broker.minimum_version = "9.0.0"
    await site.start(alter=TRACE_ON)
    job = serve.queue()
    machine = await site.machine("failed")
    assert "is deprecated and cannot receive messages" in machine["reason"]
    assert "[RUNNER" not in machine["reason"]
    assert job.status == "queued"


@pytest.mark.parametrize(
    ("image", "registration"),
    [(OLD_RUNNER, "jit"), (OLD_RUNNER, "token"), (None, "jit")],
    ids=["outdated, jit", "outdated, token", "no runner"],
)
async def test_machines_share_one_download_of_the_current_runner(site, serve, image, registration):
    github = site.github
    github.broker.minimum_version = github.broker.latest_version = RUNNER.version
    github.downloads.offer(RUNNER.archive(python=site.python), version=RUNNER.version)
    await site.start(LABELS + f'registration = "{registration}"', runner=image)
    for _ in range(2):
        job = serve.queue()
        await site.finish(job)
        assert f"Current runner version: '{RUNNER.version}'" in job.uploaded_log
    await site.nothing_left()
    assert [machine["status"] for machine in await serve.machines()] == ["completed"] * 2
    assert (github.downloads.served, github.broker.calls.count("package")) == (1, 0)
