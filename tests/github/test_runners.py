import asyncio
import hashlib
from collections import Counter

import pytest
from aiohttp import web

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Runner
from hostler.core.model.pools import Pool
from hostler.core.model.scope import Repository, Scope
from hostler.core.ports import ListedRunner, Removal
from tests.github.servers import ACME, client, runners_page, serving

LABELS = ("self-hosted", "linux")
SCOPES = ["acme/api", "acme", "enterprises/big"]
JIT = "POST generate-jitconfig 201"


def register(api, name="r1", scope="acme", **options):
    pool = Pool(name="linux", labels=LABELS, scopes=(Scope(scope),), **options)
    return api.runners.register(pool, Runner(name, Scope(scope)))


def give_a_job(github, runner):
    github.connect(runner)
    github.queue_job("acme/api", LABELS)


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_runner_is_registered_in_one_call_listed_and_removed(github, api, calls, scope):
    await register(api, "first", scope)
    calls()
    registration = await register(api, "r1", scope)
    assert calls() == [JIT]
    made = github.registrations[registration.runner_id]
    assert (made.name, made.scope, made.labels, made.group.id) == ("r1", scope, list(LABELS), 1)
    assert registration.order.jit_config == github.requests[-1].reply["encoded_jit_config"]
    assert registration.order.jit_config not in repr(registration)

    assert ListedRunner("r1", made.id, False, False) in await api.runners.list(Scope(scope))
    assert await api.runners.remove(Runner("r1", Scope(scope), made.id)) is Removal.GONE
    assert [runner.name for runner in github.runners] == ["first"]


async def test_a_burst_shares_its_lookups_and_stays_within_githubs_limits(github, log_in, calls):
    github.limits.concurrent, github.limits.points_per_minute = 100, 900
    github.gateway.latency_s = 0.05
    github.add_runner_group("acme", "Builders")
    api = await log_in(github.add_app())
    await asyncio.gather(*(register(api, f"r{n}", runner_group="builders") for n in range(180)))
    assert Counter(calls()) == {
        "GET installation 200": 1,
        "POST access_tokens 201": 1,
        "GET runner-groups 200": 1,
        JIT: 180,
    }


async def test_a_registration_whose_reply_was_lost_is_replaced(github, api):
    github.lose_reply("POST", "generate-jitconfig")
    with pytest.raises(Unavailable):
        await register(api)
    [lost] = github.runners
    registration = await register(api)
    assert [runner.id for runner in github.runners] == [registration.runner_id] != [lost.id]


async def test_a_busy_runner_of_the_same_name_is_not_replaced(github, api):
    busy = github.register("acme", "r1", LABELS)
    give_a_job(github, busy)
    with pytest.raises(Refused, match="r1 is running a job"):
        await register(api)
    assert github.runners == [busy]


async def test_a_name_that_stays_taken_is_tried_twice(github, api, calls):
    github.fail("POST", "generate-jitconfig", 409, times=9, message="Already exists")
    with pytest.raises(Unavailable, match="still taken"):
        await register(api)
    assert calls().count("POST generate-jitconfig 409") == 2


async def test_a_server_without_jit_is_told_from_a_scope_that_is_hidden(github, api):
    github.rest.jit = False
    with pytest.raises(Refused, match='registration = "token"'):
        await register(api)
    with pytest.raises(Refused, match=r"Check that typo exists.*`admin:org`"):
        await register(api, scope="typo")
    assert (await register(api, registration="token")).order.token


async def test_what_github_finds_invalid_is_refused_in_its_words(api):
    with pytest.raises(Refused, match=r"422.*must have 1 to 64 characters"):
        await register(api, "r" * 65)


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_registration_token_comes_with_what_config_sh_needs(github, api, scope):
    registration = await register(api, scope=scope, registration="token")
    order = registration.order
    assert github.auth.holder(order.token).scope == scope
    assert (order.name, order.url, order.labels) == ("r1", f"{github.url}/{scope}", LABELS)
    assert (order.jit_config, order.group, registration.runner_id) == ("", "", None)


async def test_a_registration_token_is_shared_while_a_machine_could_still_boot(api, clock, calls):
    async def token():
        return (await register(api, registration="token")).order.token

    [first] = set(await asyncio.gather(*(token() for _ in range(20))))
    clock.now += 44 * 60
    assert await token() == first
    clock.now += 2 * 60
    assert await token() != first
    assert calls() == ["POST registration-token 201"] * 2


@pytest.mark.parametrize("scope", ["acme", "enterprises/big"])
async def test_a_group_is_found_by_name_in_any_case_and_on_any_page(github, api, scope):
    for number in range(120):
        github.add_runner_group(scope, f"Team {number}")
    await register(api, scope=scope, runner_group="TEAM 119")
    assert github.runners[0].group.name == "Team 119"
    registration = await register(api, scope=scope, runner_group="team 7", registration="token")
    assert registration.order.group == "Team 7"


@pytest.mark.parametrize(("scope", "group"), [("acme", "Default"), ("acme/api", "builders")])
async def test_the_default_group_and_a_repository_need_no_look_up(api, calls, scope, group):
    await register(api, scope=scope, runner_group=group, allow_public=True)
    assert calls() == [JIT]


async def test_an_unknown_group_is_refused_until_it_is_made(github, api):
    github.add_runner_group("acme", "Builders")
    with pytest.raises(Refused, match=r'no runner group "gpu".*Default, Builders'):
        await register(api, runner_group="gpu")
    assert not github.runners
    group = github.add_runner_group("acme", "GPU")
    await register(api, runner_group="gpu")
    assert github.runners[0].group is group


async def test_an_organisations_own_group_wins_over_an_inherited_one_of_its_name():
    groups = [{"id": 5, "name": "GPU", "inherited": True}, {"id": 6, "name": "gpu"}]

    async def answer(request):
        if request.method == "GET":
            return web.json_response({"total_count": 2, "runner_groups": groups})
        assert (await request.json())["runner_group_id"] == 6
        return web.json_response({"runner": {"id": 1}, "encoded_jit_config": "x"}, status=201)

    async with serving(answer) as (url, _), client(url) as api:
        assert (await register(api, runner_group="gpu")).order.group == "gpu"


async def test_a_group_that_was_made_anew_is_looked_up_again(github, api):
    group = github.add_runner_group("acme", "Builders")
    await register(api, "r1", runner_group="builders")
    group.id += 1
    with pytest.raises(Refused, match="runner_group"):
        await register(api, "r2", runner_group="builders")
    await register(api, "r2", runner_group="builders")
    assert github.runners[1].group is group


@pytest.mark.parametrize("method", ["jit", "token"])
async def test_a_public_repository_gets_runners_only_from_a_pool_that_allows_it(
    github, api, calls, method
):
    github.add_repository("acme/site", public=True)
    with pytest.raises(Refused, match=r"Take it out of the pool.*`allow_public`.*process driver"):
        await register(api, scope="acme/site", registration=method)
    assert calls() == ["GET site 200"]
    assert await register(api, scope="acme/site", registration=method, allow_public=True)


async def test_a_repository_that_turns_public_is_noticed_within_minutes(github, api, clock):
    await register(api, "r1", "acme/api")
    github.repositories["acme/api"].public = True
    clock.now += 301
    with pytest.raises(Refused, match="acme/api is public"):
        await register(api, "r2", "acme/api")


async def test_a_hidden_visibility_does_not_block_but_an_outage_does(github, api):
    github.fail("GET", "acme/api$", 502)
    with pytest.raises(Unavailable):
        await register(api, scope="acme/api")
    github.fail("GET", "acme/api$", 404)
    assert (await register(api, scope="acme/api")).runner_id


async def test_the_download_is_the_platforms_and_its_token_is_not_kept_long(
    github, api, clock, calls
):
    github.offer_download(b"archive")
    download = await api.runners.download(ACME, "osx-arm64")
    assert "actions-runner-osx-arm64" in download.url
    assert download.sha256 == hashlib.sha256(b"archive").hexdigest()
    assert download.token == github.requests[0].reply[0]["temp_download_token"]
    clock.now += 60
    await asyncio.gather(*(api.runners.download(ACME, "linux-x64") for _ in range(9)))
    assert calls() == ["GET downloads 200", "GET downloads 304"]


async def test_a_download_names_its_version_and_can_be_read_afresh(github, api):
    github.downloads.offer(b"old", version="2.335.0")
    download = await api.runners.download(ACME, "linux-arm64")
    assert (download.version, download.platform) == ("2.335.0", "linux-arm64")
    github.downloads.offer(b"new", version="2.336.0")
    assert await api.runners.download(ACME, "linux-arm64") == download
    assert (await api.runners.download(ACME, "linux-arm64", afresh=True)).version == "2.336.0"


@pytest.mark.parametrize("platform", ["linux-x64", "linux-riscv64"])
async def test_a_download_without_a_checksum_is_refused(github, api, monkeypatch, platform):
    listed = {"os": "linux", "architecture": "x64", "download_url": github.url, "filename": "r"}
    monkeypatch.setattr(github.downloads, "listing", lambda site: [listed])
    with pytest.raises(Refused, match=f"{platform}.*Put the runner in the image"):
        await api.runners.download(ACME, platform)


@pytest.mark.parametrize("by_id", [True, False])
async def test_a_busy_runner_stays_and_a_missing_one_is_gone(github, api, by_id):
    made = github.register("acme", "r1", LABELS)
    runner = Runner("r1", ACME, made.id if by_id else None)
    give_a_job(github, made)
    assert await api.runners.list(ACME) == [ListedRunner("r1", made.id, online=True, busy=True)]
    assert await api.runners.remove(runner) is Removal.BUSY
    github.finish_job(made.job)
    for _ in range(2):
        assert await api.runners.remove(runner) is Removal.GONE
        assert not github.runners


async def test_removal_by_name_is_exact_where_the_server_ignores_the_filter():
    async with serving(lambda _: runners_page([10, 11])) as (url, requests), client(url) as api:
        assert await api.runners.remove(Runner("r1", ACME)) is Removal.GONE
    assert [request.method for request in requests] == ["GET"]


@pytest.mark.parametrize(("status", "kind"), [(502, Unavailable), (403, Refused)])
@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_a_failed_removal_is_never_taken_for_gone(github, api, method, status, kind):
    github.register("acme", "r1", LABELS)
    github.fail(method, "runners", status)
    with pytest.raises(kind):
        await api.runners.remove(Runner("r1", ACME))


async def test_a_listing_reads_every_page_and_again_for_free(github, api, calls):
    names = [github.register("acme", f"r{n}", LABELS).name for n in range(230)]
    for _ in range(2):
        assert [runner.name for runner in await api.runners.list(ACME)] == names
    assert calls() == ["GET runners 200"] * 3 + ["GET runners 304"] * 3


async def test_a_listing_with_a_failed_page_raises():
    def first_page_only(request):
        if "page" in request.query:
            request.transport.abort()
        return runners_page([1], total=2, next_page=request.url.update_query(page=2))

    async with serving(first_page_only) as (url, _), client(url) as api:
        with pytest.raises(Unavailable):
            await api.runners.list(ACME)


@pytest.mark.parametrize("departures", [1, 9])
async def test_pages_that_shift_are_read_again_or_raise(departures):
    ids = list(range(1, 151))

    def shifting(request):
        if "page" in request.query:
            return runners_page(ids[100:], total=len(ids))
        page = runners_page(ids[:100], total=len(ids), next_page=request.url.update_query(page=2))
        if ids[0] <= departures:
            del ids[0]
        return page

    async with serving(shifting) as (url, _), client(url) as api:
        if departures == 1:
            assert [runner.id for runner in await api.runners.list(ACME)] == ids
        else:
            with pytest.raises(Unavailable, match="listed 147 of the 148 runners"):
                await api.runners.list(ACME)


async def test_a_long_listing_is_read_once_though_its_pages_shift():
    ids, asked = list(range(1, 451)), []

    def shifting(request):
        asked.append(page := int(request.query.get("page", 1)))
        more = request.url.update_query(page=page + 1) if 100 * page < len(ids) else None
        reply = runners_page(ids[100 * (page - 1) : 100 * page], total=len(ids), next_page=more)
        del ids[0]
        return reply

    async with serving(shifting) as (url, _), client(url) as api:
        assert len(await api.runners.list(ACME)) == 446
    assert asked == [1, 2, 3, 4, 5]


async def test_registration_keeps_the_last_of_the_quota(github, api, clock):
    repository = Repository("acme/api", public=False)
    github.limits.per_hour = 20

    async def spend(count):
        for _ in range(count):
            await api.jobs.read(repository, 1)

    await spend(16)
    for polling in (api.jobs.of_open_runs(repository), api.jobs.repositories(ACME)):
        with pytest.raises(Unavailable, match="too few for polling"):
            await polling
    await spend(3)
    removal = api.runners.remove(Runner("gone", ACME, id=1))
    for clean_up in (removal, api.runners.list(ACME), spend(1)):
        with pytest.raises(Unavailable, match="too few for clean-up") as caught:
            await clean_up
    assert (await register(api, scope="acme/api")).runner_id
    assert api.budget().calls["rate_limited"] == 0

    clock.now += caught.value.retry_after_s
    assert await api.jobs.of_open_runs(repository) == []
