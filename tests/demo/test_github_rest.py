import asyncio
import base64
import dataclasses
import hashlib
import json

import aiohttp
import jwt
import pytest

from hostler.demo.github import Call, GitHub
from tests.support.github.openapi import violations
from tests.support.waiting import until

NOW = 1_800_000_000
RUNNERS = "/orgs/acme/actions/runners"
SCOPES = ["/repos/acme/api", "/orgs/acme", "/enterprises/corp"]
WISH = {"name": "r", "runner_group_id": 1, "labels": ["linux"]}


@pytest.fixture
async def gh():
    async with GitHub(clock=lambda: gh.now) as gh:
        gh.now = NOW
        gh.add_repository("acme/api", enterprise="corp")
        gh.add_repository("other/lib")
        yield gh


@pytest.fixture
async def api(gh):
    async def call(path, method="GET", token=gh.token, headers=None, **options):
        headers = {"Authorization": f"Bearer {token}", **(headers or {})}
        url = path if "://" in path else gh.api_url + path
        async with session.request(method, url, headers=headers, **options) as reply:
            is_json = reply.content_type == "application/json"
            reply.body = await (reply.json() if is_json else reply.read())
            return reply

    async with aiohttp.ClientSession() as session:
        yield call


def sign(app, key=None, **claims):
    claims = {"iss": str(app.id), "iat": NOW - 60, "exp": NOW + 600} | claims
    return jwt.encode(claims, key or app.private_key, "RS256")


async def installation_token(api, app):
    installation = (await api("/orgs/acme/installation", token=sign(app))).body
    return (await api(installation["access_tokens_url"], "POST", sign(app))).body["token"]


async def mint(api, scope="/orgs/acme", **changes):
    return await api(f"{scope}/actions/runners/generate-jitconfig", "POST", json=WISH | changes)


async def test_an_app_is_known_by_a_well_signed_jwt_within_its_times(gh, api):
    app, stranger = gh.add_app(), gh.add_app()
    for good in (sign(app), sign(app, iss=app.client_id)):
        assert (await api("/app/installations", token=good)).status == 200
    for bad in (
        sign(app, key=stranger.private_key),
        sign(app, iat=NOW + 1),
        sign(app, exp=NOW),
        sign(app, exp=NOW + 601),
        jwt.encode({"iss": str(app.id), "iat": NOW, "exp": NOW + 60}, "k" * 32, "HS256"),
        gh.token,
    ):
        assert (await api("/app/installations", token=bad)).status == 401
    assert (await api(RUNNERS, token=sign(app))).status == 401


async def test_an_installation_token_opens_one_account_for_an_hour(gh, api):
    app = gh.add_app(["acme"])
    assert (await api("/orgs/other/installation", token=sign(app))).status == 404
    token = await installation_token(api, app)
    listed = (await api("/installation/repositories", token=token)).body["repositories"]
    assert [each["full_name"] for each in listed] == ["acme/api"]
    expected = {
        RUNNERS: 200,
        "/orgs/other/actions/runners": 403,
        "/repos/other/lib/actions/runs": 404,
        "/enterprises/corp/actions/runners": 403,
    }
    assert {path: (await api(path, token=token)).status for path in expected} == expected
    gh.now += 3600
    assert (await api(RUNNERS, token=token)).status == 401


async def test_a_revoked_token_is_refused(gh, api):
    token = await installation_token(api, gh.add_app())
    gh.auth.revoke_tokens()
    assert (await api(RUNNERS, token=token)).status == 401


async def test_a_user_is_no_organisation_and_lists_only_public_repositories(gh, api):
    gh.add_account("solo", personal=True)
    gh.add_repository("solo/open", public=True)
    gh.add_repository("solo/closed")
    assert (await api("/orgs/solo/repos")).status == 404
    assert [each["name"] for each in (await api("/users/solo/repos")).body] == ["open"]


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_registration_is_made_found_and_deleted(gh, api, scope):
    made = (await mint(api, scope)).body["runner"]
    assert (made["status"], [label["name"] for label in made["labels"]]) == ("offline", ["linux"])
    assert (await mint(api, scope)).status == 409
    await mint(api, scope, name="another")
    runners = f"{scope}/actions/runners"
    assert (await api(f"{runners}?name=r")).body == {"total_count": 1, "runners": [made]}
    assert (await api(f"/orgs/other/actions/runners/{made['id']}", "DELETE")).status == 404
    assert [(await api(f"{runners}/{made['id']}", "DELETE")).status for _ in "12"] == [204, 404]


async def test_a_jit_config_has_the_real_layout_and_passes_four_kilobytes(api):
    config = (await mint(api)).body["encoded_jit_config"]
    files = json.loads(base64.b64decode(config))
    assert set(files) == {".runner", ".credentials", ".credentials_rsaparams"}
    assert json.loads(base64.b64decode(files[".runner"]))["AgentName"] == "r"
    assert 4096 < len(config) < 4500


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"name": "n" * 64}, 201),
        ({"name": "n" * 65}, 422),
        ({"labels": []}, 422),
        ({"labels": ["l"] * 101}, 422),
        ({"runner_group_id": None}, 422),
        ({"runner_group_id": 9}, 404),
    ],
)
async def test_a_jit_request_is_checked(api, change, status):
    assert (await mint(api, **change)).status == status


async def test_an_old_server_has_registration_tokens_but_no_jit(gh, api):
    gh.rest.jit = False
    assert (await mint(api)).status == 404
    assert (await api(f"{RUNNERS}/registration-token", "POST")).status == 201


async def test_runs_are_listed_by_status_newest_first(gh, api):
    jobs = [gh.queue_job("acme/api", ["linux"]) for _ in range(3)]
    foreign = gh.queue_job("other/lib", ["linux"])
    gh.cancel_job(jobs[1])
    runs = (await api("/repos/ACME/api/actions/runs?status=queued")).body["workflow_runs"]
    assert [run["id"] for run in runs] == [jobs[2].run_id, jobs[0].run_id]
    assert [job["id"] for job in (await api(runs[0]["jobs_url"])).body["jobs"]] == [jobs[2].id]
    assert (await api(f"/repos/acme/api/actions/jobs/{foreign.id}")).status == 404


@pytest.mark.parametrize(("query", "sizes"), [("", [30] * 4 + [10]), ("?per_page=500", [100, 30])])
async def test_lists_are_paged_by_link(gh, api, query, sizes):
    ids = [gh.register("acme", f"r{n}", ["linux"]).id for n in range(130)]
    pages, url = [], RUNNERS + query
    while url:
        reply = await api(str(url))
        pages.append([runner["id"] for runner in reply.body["runners"]])
        url = reply.links.get("next", {}).get("url")
    assert [len(page) for page in pages] == sizes
    assert [each for page in pages for each in page] == ids


async def test_an_unchanged_reply_costs_no_quota(gh, api):
    known = {"If-None-Match": (await api(RUNNERS)).headers["ETag"]}
    same = await api(RUNNERS, headers=known)
    gh.register("acme", "r", ["linux"])
    changed = await api(RUNNERS, headers=known)
    assert (same.status, same.headers["x-ratelimit-used"]) == (304, "1")
    assert (changed.status, changed.headers["x-ratelimit-used"]) == (200, "2")


@pytest.mark.parametrize("status", [403, 429])
async def test_a_spent_quota_refuses_until_its_reset_but_spares_jit(gh, api, status):
    gh.limits.per_hour, gh.limits.status = 1, status
    await api(RUNNERS)
    refused = await api(RUNNERS)
    assert (refused.status, refused.headers["x-ratelimit-remaining"]) == (status, "0")
    assert (await mint(api)).headers["x-ratelimit-resource"] == "actions_runner_registration"
    assert len(gh.runners) == 1
    gh.now = int(refused.headers["x-ratelimit-reset"])
    assert (await api(RUNNERS)).status == 200


@pytest.mark.parametrize(("says", "header"), [(True, "40"), (False, None)])
async def test_a_burst_of_writes_meets_a_secondary_limit(gh, api, says, header):
    gh.limits.points_per_minute, gh.limits.retry_after = 10, says
    assert [(await mint(api, name=name)).status for name in "ab"] == [201, 201]
    gh.now += 20
    refused = await mint(api)
    assert (refused.status, refused.headers.get("retry-after")) == (403, header)
    assert "secondary rate limit" in refused.body["message"]
    gh.now += 40
    assert (await mint(api)).status == 201


async def test_too_many_calls_at_once_meet_a_secondary_limit(gh, api):
    gh.limits.concurrent, gh.gateway.latency_s = 1, 3600
    slow = asyncio.create_task(api(RUNNERS))
    await until(lambda: gh.requests)
    assert (await api(RUNNERS)).status == 403
    slow.cancel()


async def test_a_fault_spoils_only_the_calls_that_it_names(gh, api):
    gh.fail("POST", "jitconfig$", 502, times=2)
    assert (await api(RUNNERS)).status == 200
    assert [(await mint(api)).status for _ in range(3)] == [502, 502, 201]


async def test_a_lost_reply_has_taken_effect(gh, api):
    gh.lose_reply("POST", "jitconfig")
    with pytest.raises(aiohttp.ClientConnectionError):
        await mint(api)
    assert (await mint(api)).status == 409


async def test_a_call_needs_a_token_a_user_agent_and_a_known_version(api):
    assert (await api(RUNNERS, token="wrong")).status == 401
    assert (await api(RUNNERS, skip_auto_headers=["User-Agent"])).status == 403
    assert (await api(RUNNERS, headers={"X-GitHub-Api-Version": "2001-01-01"})).status == 400


async def test_a_download_demands_its_own_token(gh, api):
    gh.offer_download(b"archive")
    listed = (await api(f"{RUNNERS}/downloads")).body[0]
    assert listed["sha256_checksum"] == hashlib.sha256(b"archive").hexdigest()
    assert (await api(listed["download_url"])).status == 401
    assert (
        await api(listed["download_url"], token=listed["temp_download_token"])
    ).body == b"archive"


async def test_every_endpoint_replies_as_the_api_description_says(gh, api, shared_data):
    app = gh.add_app()
    gh.add_repository("acme/site", public=True)
    gh.add_runner_group("acme", "ours", ["acme/api"])
    gh.offer_download(b"archive")
    gh.rest.deprecations["2.336.0"] = gh.clock()
    for path in ("/app/installations", "/repos/acme/api/installation", "/users/acme/installation"):
        await api(path, token=sign(app))
    await api("/installation/repositories", token=await installation_token(api, app))
    for scope in SCOPES:
        runners = f"{scope}/actions/runners"
        one = f"{runners}/{(await mint(api, scope)).body['runner']['id']}"
        for path in (f"{runners}?per_page=100", one, f"{runners}/downloads"):
            await api(path)
        for kind in ("registration", "remove"):
            await api(f"{runners}/{kind}-token", "POST")
        await api(one, "DELETE")
        await api(f"{runners}/deprecations/2.336.0")
    gh.connect(runner := gh.register("acme", "busy", ["self-hosted", "gpu"]))
    jobs = [gh.queue_job("acme/api", ["gpu"], run_id=7, environment=e) for e in ("", "", "", "e")]
    gh.pick_up(runner)
    gh.cancel_job(jobs[1])
    for path in ("runs?status=in_progress", "runs/7", "runs/7/jobs", f"jobs/{jobs[0].id}"):
        await api(f"/repos/acme/api/actions/{path}")
    for path in ("/orgs/acme", "/orgs/acme/repos", "/users/acme/repos", "/repos/acme/api"):
        await api(path)
    for scope in SCOPES[1:]:
        await api(f"{scope}/actions/runner-groups")
    await api("/orgs/acme/actions/runner-groups/2/repositories")
    gh.cancel_job(ended := gh.queue_job("acme/api", ["none"]))
    await api(f"/repos/acme/api/actions/jobs/{ended.id}/rerun", "POST")
    assert {call.status for call in gh.requests} == {200, 201, 204}
    assert len(gh.requests) >= len(list(gh.rest.endpoints())) - 1  # less the catch-all
    assert (await api(f"{RUNNERS}/{runner.id}", "DELETE")).status == 422
    assert (await mint(api, name="busy")).status == 409
    assert violations(shared_data, gh.requests) == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"path": "/orgs/acme/actions/runner"}, "no such operation"),
        ({"path": f"{RUNNERS}/r1", "method": "DELETE"}, "no such operation"),
        ({"method": "PUT"}, "no such operation"),
        ({"query": {"perpage": "1"}}, "unknown query parameter perpage"),
        ({"method": "GET", "path": RUNNERS, "query": {"page": "x"}}, "query parameter page"),
        ({"body": None}, "needs a body"),
        ({"body": WISH | {"labels": "linux"}}, "body.labels"),
        ({"body": WISH | {"workFolder": "w"}}, "workFolder"),
        ({"path": "/enterprises/corp/actions/runners/generate-jitconfig", "body": {}}, "required"),
        ({"status": 200}, "undocumented status 200"),
        ({"status": 201, "reply": {"runner": {"id": "1"}}}, "reply.runner.id"),
        ({"method": "GET", "path": "/repos/a/b", "status": 200, "reply": {}}, "reply: 'full_name'"),
    ],
)
def test_the_check_against_the_description_can_fail(shared_data, change, problem):
    good = Call("POST", f"{RUNNERS}/generate-jitconfig", {}, {}, WISH)
    assert violations(shared_data, [good]) == []
    assert problem in "\n".join(violations(shared_data, [dataclasses.replace(good, **change)]))
