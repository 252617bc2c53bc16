import asyncio

import pytest
from msgspec.structs import replace

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.scope import Repository, Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import AppAuth, TokenAuth
from hostler.github.client.transport import Transport

ACME = Scope("acme")
FIND, MINT, LIST = "GET installation 200", "POST access_tokens 201", "GET runners 200"
UNCHANGED = "GET runners 304"


@pytest.fixture
def app(github):
    return github.add_app()


async def test_a_burst_finds_the_installation_and_mints_its_token_once(log_in, app, calls):
    api = await log_in(app)
    assert calls() == []
    await asyncio.gather(*(api.runners.list(ACME) for _ in range(15)))
    assert calls() == [FIND, MINT, *[LIST] * 15]


async def test_each_account_has_its_own_token_and_quota(github, log_in, app, calls):
    github.add_account("ada", personal=True)
    github.add_repository("ada/one")
    github.add_repository("ada/two")
    scopes = ("acme", "acme/api", "ada/one", "ada/two")
    api = await log_in(app, scopes=scopes)
    for scope in scopes:
        await api.runners.list(Scope(scope))
    empty_too = "GET runners 304"  # The first repository's empty listing is the guess for the rest.
    assert calls() == [FIND, MINT, LIST, LIST, FIND, MINT, empty_too, FIND, empty_too]
    remaining = {quota.account: quota.remaining for quota in api.budget().quotas}
    assert remaining == {"(app)": 4995, "acme": 4998, "ada": 5000}


async def test_an_organisations_installation_serves_its_repositories(log_in, app, calls):
    api = await log_in(app)
    await api.runners.list(ACME)
    await api.jobs.of_open_runs(Repository("Acme/API", public=False))
    assert calls() == [FIND, MINT, LIST, "GET runs 200", *["GET runs 304"] * 2]


@pytest.mark.parametrize("skew_s", [0, 3000, -3000])
async def test_a_token_is_kept_until_shortly_before_github_expires_it(
    log_in, app, clock, calls, skew_s
):
    api = await log_in(app, skew_s=skew_s)
    await api.runners.list(ACME)
    calls()
    clock.now += 54 * 60
    await api.runners.list(ACME)
    clock.now += 2 * 60
    await api.runners.list(ACME)
    assert calls() == [UNCHANGED, MINT, UNCHANGED]


@pytest.mark.parametrize(
    ("skew_s", "rejected"), [(55, 0), (-280, 0), (90, 1), (-400, 1), (86_400, 1)]
)
async def test_a_wrong_clock_costs_one_call_at_most(log_in, app, calls, skew_s, rejected):
    api = await log_in(app, skew_s=skew_s)
    await api.runners.list(ACME)
    assert calls() == [*["GET installation 401"] * rejected, FIND, MINT, LIST]


async def test_a_revoked_token_is_replaced_once_for_a_whole_burst(github, log_in, app, calls):
    api = await log_in(app)
    await api.runners.list(ACME)
    calls()
    github.auth.revoke_tokens()
    await asyncio.gather(*(api.runners.list(ACME) for _ in range(15)))
    made = calls()
    assert (made.count(MINT), made.count(UNCHANGED)) == (1, 15)


async def test_a_second_401_is_a_refusal(github, log_in, app, calls):
    api = await log_in(app)
    github.fail("GET", "runners", 401, times=9, message="Bad credentials")
    with pytest.raises(Refused, match="still installed on acme"):
        await api.runners.list(ACME)
    assert calls() == [FIND, MINT, "GET runners 401", MINT, "GET runners 401"]


async def test_a_reinstalled_app_is_found_again(github, log_in, app, calls):
    api = await log_in(app)
    await api.runners.list(ACME)
    calls()
    github.accounts["acme"].id += 1000  # and with it the installation's
    github.auth.revoke_tokens()
    await api.runners.list(ACME)
    assert calls() == ["GET runners 401", "POST access_tokens 404", FIND, MINT, UNCHANGED]


async def test_an_app_is_refused_only_while_it_is_not_installed(github, log_in):
    app = github.add_app(accounts=[])
    api = await log_in(app)
    with pytest.raises(Refused, match=r"request id [0-9a-f-]{36}.*Install the App on acme"):
        await api.runners.list(ACME)
    app.accounts.add("acme")
    assert await api.runners.list(ACME) == []


async def test_a_missing_permission_is_named_and_a_new_token_soon_tried(
    github, log_in, app, clock, calls
):
    api = await log_in(app)
    github.fail("GET", "runners", 403, times=2, message="Resource not accessible by integration")
    for _ in range(2):
        with pytest.raises(Refused, match='"Self-hosted runners: read and write"'):
            await api.runners.list(ACME)
        clock.now += 35
    await api.runners.list(ACME)
    assert calls() == [FIND, MINT, "GET runners 403", "GET runners 403", MINT, LIST]


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (403, "acme has an IP allow list enabled"),
        (403, "acme forbids access via this kind of token"),
        (403, "Repository access blocked"),
        (422, "Validation Failed"),
    ],
)
async def test_a_refusal_that_names_its_own_cause_gets_no_other_mend(
    github, log_in, app, status, said
):
    api = await log_in(app)
    github.fail("GET", "runners", status, message=said)
    with pytest.raises(Refused, match=f"“{said}”.$"):
        await api.runners.list(ACME)


@pytest.mark.parametrize(
    ("status", "kind", "words"), [(503, Unavailable, "503"), (403, Refused, "suspended")]
)
async def test_a_failure_to_mint_is_not_kept(github, log_in, app, status, kind, words):
    api = await log_in(app)
    github.fail("POST", "access_tokens", status)
    with pytest.raises(kind, match=words):
        await api.runners.list(ACME)
    assert await api.runners.list(ACME) == []


async def test_the_client_id_serves_as_the_app_id(log_in, app):
    api = await log_in(auth=AppAuth(app.client_id, Secret(app.private_key)))
    assert await api.runners.list(ACME) == []


async def test_wrong_credentials_name_their_setting(github, log_in, app):
    for auth, setting in [
        (AppAuth(str(app.id), Secret(github.add_app().private_key)), "github.private_key"),
        (AppAuth(str(app.id), Secret("not a key")), "github.private_key"),
        (AppAuth("1", Secret(app.private_key)), "github.app_id"),
        (TokenAuth(Secret("ghp_wrong")), "github.token"),
    ]:
        api = await log_in(auth=auth)
        with pytest.raises(Refused, match=f"`{setting}`"):
            await api.runners.list(ACME)


async def test_an_app_is_refused_an_enterprise_without_a_call(log_in, app, calls):
    api = await log_in(app)
    with pytest.raises(Refused, match="manage_runners:enterprise"):
        await api.runners.list(Scope("enterprises/big"))
    assert calls() == []


async def test_a_token_has_one_quota_for_all_its_scopes(api, clock):
    for scope in ("acme", "acme/api", "enterprises/big"):
        await api.runners.list(Scope(scope))
    [quota] = api.budget().quotas
    assert (quota.resource, quota.remaining, quota.limit) == ("core", 4997, 5000)
    assert quota.reset_at == clock() + 3600


async def test_a_proxys_refusal_is_not_laid_on_a_permission(log_in, app, monkeypatch):
    api, exchange = await log_in(app), Transport._exchange
    await api.runners.list(ACME)

    async def refused_on_the_way(*arguments):
        return replace(await exchange(*arguments), status=403, headers={}, body=b"<html>")

    monkeypatch.setattr(Transport, "_exchange", refused_on_the_way)
    with pytest.raises(Refused, match=r"check any proxy on the way\.$"):
        await api.runners.list(ACME)
