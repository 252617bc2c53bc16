import pytest
from msgspec.structs import replace

from hostler.core.model.machines import Runner
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from tests.support.github.openapi import violations


@pytest.mark.parametrize(
    ("as_app", "path", "count"),
    [
        (True, "acme", 20),
        (True, "acme/api", 19),
        (False, "acme", 18),
        (False, "acme/api", 17),
        (False, "enterprises/big", 11),
    ],
)
async def test_every_request_is_one_that_github_describes(
    shared_data, github, log_in, as_app, path, count
):
    github.offer_download(b"archive")
    for owner in ("acme", "enterprises/big"):
        github.add_runner_group(owner, "Builders")
    github.queue_job("acme/api", ["linux"])
    api = await log_in(github.add_app() if as_app else None, scopes=[path])
    scope = Scope(path)
    pool = Pool(name="linux", labels=("linux",), scopes=(scope,), runner_group="builders")
    runner = Runner("r1", scope)

    await api.runners.download(runner.scope, "linux-x64")
    await api.runners.register(pool, runner)
    await api.runners.register(pool, runner)  # a conflict, so it is also found and removed by name
    await api.runners.register(replace(pool, registration="token"), runner)
    [listed] = await api.runners.list(scope)
    await api.runners.remove(replace(runner, id=listed.id))
    for repository in await api.jobs.repositories(scope):
        [fact] = await api.jobs.of_open_runs(repository)
        await api.jobs.read(repository, fact.id)

    assert len(github.requests) == count
    assert violations(shared_data, github.requests) == []
