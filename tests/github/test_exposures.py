import pytest
from structlog.testing import capture_logs

from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope


def pool(name="linux", scope="acme", **options):
    return Pool(name=name, labels=("linux",), scopes=(Scope(scope),), **options)


@pytest.mark.parametrize("scope", ["acme", "enterprises/big"])
@pytest.mark.parametrize(("asked", "index"), [("", 0), ("default", 0), ("BUILDERS", 1)])
async def test_a_group_more_open_than_its_pool_is_named(github, api, scope, asked, index):
    github.add_runner_group(scope, "Builders")
    group, other = github.groups[scope][index], github.groups[scope][1 - index]
    pools = [pool(scope=scope, runner_group=asked)]
    other.allows_public = True
    assert await api.exposures(pools) == []

    group.allows_public = True
    [sentence] = await api.exposures(pools)
    for words in ("pool linux", scope, f'"{group.name}"', 'Clear "Allow public repositories"'):
        assert words in sentence


async def test_the_default_group_is_found_under_a_new_name(github, api):
    default = github.groups["acme"][0]
    default.name, default.allows_public = "Everyone", True
    [sentence] = await api.exposures([pool()])
    assert '"Everyone"' in sentence


async def test_a_scope_is_read_once_and_only_for_pools_at_risk(github, api, calls):
    github.groups["acme"][0].allows_public = True
    assert await api.exposures([pool(allow_public=True), pool(scope="acme/api")]) == []
    assert calls() == []
    pools = [pool("a"), pool("b"), pool("c", runner_group="missing")]
    assert [len(await api.exposures(pools)) for _ in range(2)] == [2, 2]
    assert calls() == ["GET runner-groups 200", "GET runner-groups 304"]


@pytest.mark.parametrize("status", [403, 502])
async def test_a_failed_look_up_is_logged_and_hides_nothing_that_was_known(github, api, status):
    pools = [pool(), pool(scope="enterprises/big")]
    for scope in ("acme", "enterprises/big"):
        github.groups[scope][0].allows_public = True
    github.fail("GET", "acme/actions/runner-groups", status)
    with capture_logs() as logs:
        assert len(await api.exposures(pools)) == 1
    assert [log["scope"] for log in logs if "runner groups" in log["event"]] == ["acme"]

    both = await api.exposures(pools)
    github.fail("GET", "acme/actions/runner-groups", status)
    assert (await api.exposures(pools), len(both)) == (both, 2)
