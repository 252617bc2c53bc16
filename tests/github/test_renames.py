"""The client and the stand-in, through renames and transfers."""

import aiohttp
import pytest
from msgspec.structs import replace

from hostler.core.model.errors import Refused
from hostler.core.model.machines import Runner
from hostler.core.model.names import Binding
from hostler.core.model.scope import Repository, Scope
from hostler.core.ports import Removal
from hostler.github.client.transport import Transport
from tests.fakes.world import pool


async def bind(api, name):
    identity = await api.directory.identify(Scope(name))
    api.directory.names.adopt([Binding(id="b", name=name, identity=identity)])
    return identity


async def test_the_stand_in_redirects_a_repository_but_not_an_organisation(github):
    number = github.repositories["acme/api"].id
    github.rename_account("acme", "corp")

    async def ask(method, path):
        async with http.request(method, github.api_url + path, allow_redirects=False) as reply:
            return reply.status, reply.headers.get("Location", "").removeprefix(github.api_url)

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {github.token}"}) as http:
        runs, token = "actions/runs?page=2", "actions/runners/registration-token"
        assert await ask("GET", f"/repos/acme/api/{runs}") == (
            301,
            f"/repositories/{number}/{runs}",
        )
        assert await ask("POST", f"/repos/acme/api/{token}") == (
            307,
            f"/repositories/{number}/{token}",
        )
        assert await ask("POST", f"/repositories/{number}/{token}") == (201, "")
        assert await ask("GET", "/orgs/acme/actions/runners") == (404, "")
        github.add_repository("acme/api")
        assert await ask("GET", f"/repos/acme/api/{runs}") == (200, "")


@pytest.mark.parametrize("as_app", [False, True])
@pytest.mark.parametrize(("name", "now"), [("acme", "corp"), ("acme/api", "corp/api")])
async def test_calls_miss_the_taker_of_a_name_before_the_rename_is_even_known(
    github, log_in, as_app, name, now
):
    app = github.add_app() if as_app else None
    identity = await bind(await log_in(app, scopes=(name,)), name)
    github.rename_account("acme", "corp")
    github.add_repository("acme/api")
    api = await log_in(app, scopes=(name,))
    api.directory.names.adopt([Binding(id="b", name=name, identity=identity)])

    made = await api.runners.register(pool(), Runner("ours", Scope(name)))
    assert [runner.scope for runner in github.runners] == [now]
    assert [runner.name for runner in await api.runners.list(Scope(name))] == ["ours"]
    assert await api.runners.remove(Runner("ours", Scope(name), made.runner_id)) is Removal.GONE
    assert not github.runners
    assert (await api.directory.identify(Scope(name, identity.id))).name == now


async def test_an_app_finds_a_transferred_repository_through_its_other_installation(github, log_in):
    api = await log_in(github.add_app(), scopes=("acme", "acme/api"))
    identity = await bind(api, "acme/api")
    github.rename_repository("acme/api", "other/api")
    assert (await api.directory.identify(Scope("acme/api", identity.id))).name == "other/api"


async def test_a_job_is_read_and_run_again_in_its_own_repository(github, api):
    job = github.queue_job("acme/api", ["linux"])
    (fact,) = await api.jobs.of_open_runs(Repository("acme/api", public=False))
    github.finish_job(job, "failure")
    github.rename_repository("acme/api", "acme/core")
    github.add_repository("acme/api")
    assert (await api.jobs.read(fact.repository, job.id)).conclusion == "failure"
    assert await api.jobs.rerun(fact.repository, job.id)


async def test_where_ids_are_not_served_a_name_is_used_only_if_it_still_holds(github, log_in):
    github.addressing.takes_ids = False
    first, second = await log_in(), await log_in()
    for api in (first, second):
        await bind(api, "acme")
    await first.runners.register(pool(), Runner("ours", Scope("acme")))
    github.rename_account("acme", "corp")
    github.add_account("acme")
    for api in (first, second):
        with pytest.raises(Refused):
            await api.runners.register(pool(), Runner("next", Scope("acme")))
    assert [runner.scope for runner in github.runners] == ["corp"]


async def test_a_runner_that_has_our_old_id_is_not_removed(github, api):
    theirs = github.register("acme", "theirs", ["linux"])
    github.register("acme", "ours", ["linux"])
    assert await api.runners.remove(Runner("ours", Scope("acme"), theirs.id)) is Removal.GONE
    assert github.runners == [theirs]


@pytest.mark.parametrize("status", [400, 403, 405])
async def test_a_proxy_that_lets_only_documented_paths_through_stops_no_runner(
    github, api, monkeypatch, status
):
    send = Transport.send

    async def filtered(self, request, *rest):
        if "/organizations/" not in request.url.path:
            return await send(self, request, *rest)
        return replace(await send(self, replace(request, method="GET"), *rest), **refusal)

    refusal = {"status": status, "headers": {}, "body": b"Blocked by policy"}
    await bind(api, "acme")
    monkeypatch.setattr(Transport, "send", filtered)
    made = await api.runners.register(pool(), Runner("ours", Scope("acme")))
    assert [runner.name for runner in await api.runners.list(Scope("acme"))] == ["ours"]
    assert await api.runners.remove(Runner("ours", Scope("acme"), made.runner_id)) is Removal.GONE
    assert not github.runners
