"""Scale sets over HTTP, against the stand-in."""

import time
from unittest.mock import AsyncMock

import pytest
from yarl import URL

from hostler.core.model.errors import Refused, Unavailable
from hostler.core.model.machines import Runner
from hostler.core.model.secret import Secret
from hostler.core.model.settings import GitHubSettings, Network, TokenAuth
from hostler.core.ports import PartlyListed
from hostler.demo.github import Refusal
from hostler.github import connect
from hostler.github.client.transport import open_transport
from hostler.github.runners import RestRunners
from hostler.github.scale_sets.runners import SetRunners
from tests.core.samples import ACME
from tests.fakes.world import pool

RUNNER = Runner("ours-1", ACME, in_set=True)


def arc(labels=(), **keys):
    return pool("Arc", ("arc", *labels), scale_set=True, **keys)


@pytest.mark.parametrize("scope", ["acme", "acme/api", "enterprises/big"])
async def test_a_set_is_made_in_any_kind_of_scope(api, github, scope):
    await api.scale_sets.open(arc(scopes=[scope]), "us")
    (made,) = github.scale_sets.sets.values()
    assert (made.scope, made.name, made.labels) == (scope, "Arc", ["Arc"])
    assert made.disable_update


async def test_an_empty_poll_is_no_message_and_states_the_capacity(log_in, github):
    sets, github.service.poll_s = (await log_in(github.add_app())).scale_sets, 0.01
    session, _ = await sets.open(arc(), "us")
    assert await sets.receive(session, 7) is None
    assert github.scale_sets.sets[session.set_id].capacity == 7


async def test_the_admin_token_is_renewed_before_it_expires(api, github, clock):
    await api.runners.register(arc(), RUNNER)
    clock.now += github.service.admin_token_life_s - 30
    await api.runners.remove(RUNNER)
    assert sum("runner-registration" in call for call in github.service.calls) == 2
    assert not [call for call in github.service.calls if call.endswith("401")]


async def test_revoked_tokens_are_renewed_at_every_step(api, github):
    sets, github.scale_sets.must_acquire = api.scale_sets, True
    session, _ = await sets.open(arc(), "us")
    github.queue_job("acme/api", ["arc"])
    for assigned in (0, 1):
        github.service.grants.clear()
        message = await sets.receive(session, 5)
        github.service.grants.clear()
        await sets.acknowledge(session, message)
        assert message.assigned == assigned


async def test_jobs_offered_before_the_session_are_acquired(api, github):
    github.scale_sets.must_acquire = True
    github.scale_sets.create("acme", "arc")
    github.queue_job("acme/api", ["arc"])
    session, assigned = await api.scale_sets.open(arc(), "us")
    assert (assigned, (await api.scale_sets.receive(session, 5)).assigned) == (0, 1)


@pytest.mark.parametrize("status", [400, 403, 500])
async def test_the_poll_goes_on_when_earlier_offers_cannot_be_listed(api, github, status):
    github.scale_sets.must_acquire = True
    github.scale_sets.create("acme", "arc")
    github.queue_job("acme/api", ["arc"])
    github.service.faults["GET acquirablejobs"] = Refusal(status, "No")
    session, _ = await api.scale_sets.open(arc(), "us")
    github.queue_job("acme/api", ["arc"])
    for _ in range(5):
        assert len((await api.scale_sets.receive(session, 5)).offers) == 1
    assert sum("acquirablejobs" in call for call in github.service.calls) == 3


async def test_earlier_offers_are_acquired_after_a_passing_fault(api, github):
    github.scale_sets.must_acquire, github.service.poll_s = True, 0.01
    github.scale_sets.create("acme", "arc")
    github.queue_job("acme/api", ["arc"])
    github.service.faults["GET acquirablejobs"] = Refusal(500, "No")
    session, _ = await api.scale_sets.open(arc(), "us")
    assert await api.scale_sets.receive(session, 5) is None
    github.service.faults.clear()
    assert (await api.scale_sets.receive(session, 5)).assigned == 1


@pytest.mark.parametrize("field", ["messageQueueUrl", "messageQueueAccessToken", "statistics"])
async def test_a_session_that_comes_in_part_can_still_be_closed(api, github, field):
    github.service.session_lacks = {field}
    session, _ = await api.scale_sets.open(arc(), "us")
    with pytest.raises(Refused, match=field):
        await api.scale_sets.receive(session, 5)
    await api.scale_sets.close(session)
    github.service.session_lacks = set()
    await api.scale_sets.open(arc(), "us")


async def test_a_renewal_that_names_another_session_is_followed(api, github, monkeypatch):
    session, _ = await api.scale_sets.open(arc(), "us")
    found, document = github.scale_sets.sets[session.set_id], github.service._session

    def renamed(request, scale_set, renewed):
        renewed.id = "another"
        return document(request, scale_set, renewed)

    monkeypatch.setattr(github.service, "_session", renamed)
    github.service.grants.clear()
    github.queue_job("acme/api", ["arc"])
    await api.scale_sets.receive(session, 5)
    await api.scale_sets.close(session)
    assert found.session is None


async def test_a_null_is_taken_for_a_missing_field(api, github, monkeypatch):
    nulls = {"totalAssignedJobs": 2, "totalAvailableJobs": None}
    monkeypatch.setattr(github.scale_sets, "statistics", lambda _: nulls)
    session, assigned = await api.scale_sets.open(arc(), "us")
    item = {"messageType": "JobStarted", "runnerRequestId": None, "runnerName": "ours-1"}
    github.scale_sets.sets[session.set_id].session.items += [None, item]
    assert (assigned, len((await api.scale_sets.receive(session, 5)).witnesses)) == (2, 1)


async def test_an_error_quotes_the_services_activity_id(api, github):
    github.service.faults["POST sessions"] = Refusal(500, "No")
    with pytest.raises(Unavailable, match=r"request id [0-9a-f-]{36}"):
        await api.scale_sets.open(arc(), "us")


async def test_what_is_not_known_is_skipped(api, github):
    session, _ = await api.scale_sets.open(arc(), "us")
    github.scale_sets.sets[session.set_id].session.items += [
        {"messageType": "JobPondered", "runnerName": "ours-1"},
        {"messageType": "JobCompleted", "runnerName": None, "result": "canceled"},
    ]
    message = await api.scale_sets.receive(session, 5)
    assert (message.witnesses, message.offers) == ((), ())


async def test_an_item_that_cannot_be_read_holds_up_neither_the_count_nor_other_items(api, github):
    session, _ = await api.scale_sets.open(arc(), "us")
    github.scale_sets.sets[session.set_id].session.items.append({"messageType": 7})
    github.queue_job("acme/api", ["arc"])
    github.scale_sets.must_acquire = True
    github.queue_job("acme/api", ["arc"])
    message = await api.scale_sets.receive(session, 5)
    assert (message.assigned, len(message.offers)) == (1, 1)


async def test_a_sets_runners_are_listed_where_rest_leaves_them_out(github, clock, monkeypatch):
    monkeypatch.setattr(RestRunners, "list", AsyncMock(return_value=[]))
    auth = TokenAuth(Secret(github.token))
    settings = GitHubSettings(url=github.url, auth=auth, scopes=(), set_scopes=frozenset([ACME]))
    async with connect(settings, Network(), clock) as api:
        await api.runners.register(arc(), RUNNER)
        github.connect(github.runners[0])
        (listed,) = await api.runners.list(ACME)
    assert (listed.name, listed.online, listed.in_set) == ("ours-1", True, True)


async def test_a_conflict_names_its_mend_and_changes_nothing(api, github):
    theirs = github.scale_sets.create("acme", "arc", ["arc", "old"])
    github.scale_sets.open(theirs, "arc-listener")
    with pytest.raises(Unavailable, match=r"stop it.*arc-listener") as caught:
        await api.scale_sets.open(arc(), "us")
    assert theirs.labels == ["arc", "old"]
    assert not [token for token in github.service.grants if token in str(caught.value)]


async def test_a_set_changes_group_only_when_the_pool_names_one(api, github):
    old, new = (github.add_runner_group("acme", name) for name in ("old", "new & big"))
    theirs = github.scale_sets.create("acme", "arc", group_id=old.id)
    with pytest.raises(Refused, match='in the runner group "old"'):
        await api.scale_sets.open(arc(), "us")
    moved = arc(runner_group=new.name)
    session, _ = await api.scale_sets.open(moved, "us")
    with pytest.raises(Unavailable, match="yet to move"):
        await api.runners.register(moved, RUNNER)
    await api.scale_sets.align(moved, session)
    await api.runners.register(moved, RUNNER)
    assert (list(github.scale_sets.sets.values()), github.runners[0].group) == ([theirs], new)


async def test_labels_that_github_drops_are_named(api, github):
    github.scale_sets.custom_labels = False
    session, _ = await api.scale_sets.open(arc(["gpu"]), "us")
    with pytest.raises(Refused, match="the label gpu"):
        await api.scale_sets.align(arc(["gpu"]), session)
    assert list(github.scale_sets.sets) == [session.set_id]


async def align_other_labels(api, github):
    """Adopt a set whose label `old` the pool lacks, and return the call that aligns it."""
    old = github.scale_sets.create("acme", "arc", ["arc", "old"])
    session, _ = await api.scale_sets.open(arc(), "us")
    return old, lambda: api.scale_sets.align(arc(), session)


async def test_a_busy_runner_keeps_its_set_though_the_count_is_behind(api, github, monkeypatch):
    old, align = await align_other_labels(api, github)
    github.connect(runner := github.scale_sets.register(old, "theirs"))
    job = github.queue_job("acme/api", ["old"])
    github.pick_up(runner)
    monkeypatch.setattr(github.scale_sets, "statistics", lambda _: {})
    with pytest.raises(Unavailable, match="once it has no jobs"):
        await align()
    assert (list(github.scale_sets.sets.values()), job.status) == ([old], "in_progress")


async def test_a_set_that_is_read_without_statistics_goes_by_its_sessions(api, github, monkeypatch):
    old, document = (
        github.scale_sets.create("acme", "arc", ["arc", "old"]),
        github.service._document,
    )
    monkeypatch.setattr(github.service, "_document", lambda it: document(it) | {"statistics": None})
    session, _ = await api.scale_sets.open(arc(), "us")
    job = github.queue_job("acme/api", ["old"])
    await api.scale_sets.acknowledge(session, await api.scale_sets.receive(session, 5))
    with pytest.raises(Unavailable, match="once it has no jobs"):
        await api.scale_sets.align(arc(), session)
    github.finish_job(job, "cancelled")
    await api.scale_sets.receive(session, 5)
    await api.scale_sets.align(arc(), session)
    assert old.id not in github.scale_sets.sets


async def test_a_deleted_sets_session_ends_whatever_its_queue_would_say(api, github):
    github.scale_sets.create("acme", "arc", ["arc", "old"])
    session, _ = await api.scale_sets.open(arc(), "us")
    await api.scale_sets.align(arc(), session)
    github.service.calls.clear()
    with pytest.raises(Refused, match="new session"):
        await api.scale_sets.receive(session, 5)
    assert github.service.calls == []


async def test_a_job_that_comes_while_the_runners_are_removed_keeps_the_set(api, github):
    old, align = await align_other_labels(api, github)
    github.scale_sets.register(old, "theirs")
    github.on_runner.append(lambda _: github.queue_job("acme/api", ["old"]))
    with pytest.raises(Unavailable, match="once it has no jobs"):
        await align()
    assert list(github.scale_sets.sets.values()) == [old]


async def test_making_a_set_again_removes_all_its_runners_and_no_others(api, github, monkeypatch):
    old, align = await align_other_labels(api, github)
    github.scale_sets.register(github.scale_sets.create("acme", "other"), "other")
    github.register("acme", "plain", ["linux"])
    delete = github.scale_sets.delete

    def after_a_registration(scale_set):
        github.scale_sets.register(old, "late")
        delete(scale_set)

    monkeypatch.setattr(github.scale_sets, "delete", after_a_registration)
    await align()
    assert [runner.name for runner in github.runners] == ["other", "plain"]


async def test_a_set_gets_its_old_labels_back_if_the_new_are_refused(api, github, monkeypatch):
    _, align = await align_other_labels(api, github)
    create = github.scale_sets.create

    def choosy(scope, name, labels, group_id):
        if "old" not in labels:
            raise Refusal(400, "Bad label")
        return create(scope, name, labels, group_id)

    monkeypatch.setattr(github.scale_sets, "create", choosy)
    with pytest.raises(Refused, match="Bad label"):
        await align()
    session, _ = await api.scale_sets.open(arc(), "us")
    with pytest.raises(Refused, match="Bad label"):
        await api.scale_sets.align(arc(), session)
    assert github.scale_sets.sets[session.set_id].labels == ["Arc", "old"]


async def test_a_set_that_may_not_be_deleted_loses_its_idle_runners_only_once(api, github):
    old, align = await align_other_labels(api, github)
    github.service.faults[f"DELETE {old.id}"] = Refusal(403, "Forbidden")
    for _ in range(2):
        with pytest.raises(Refused, match="Forbidden"):
            await align()
        github.scale_sets.register(old, f"r{len(github.runners)}")
    assert len(github.runners) == 2


async def test_a_set_whose_making_failed_is_made_by_the_next_session(api, github):
    _, align = await align_other_labels(api, github)
    github.service.faults["POST runnerscalesets"] = Refusal(500, "No")
    with pytest.raises(Unavailable):
        await align()
    github.service.faults.clear()
    session, _ = await api.scale_sets.open(arc(), "us")
    assert github.scale_sets.sets[session.set_id].labels == ["Arc"]


async def test_a_name_that_two_groups_share_is_refused(api, github):
    github.add_runner_group("acme", "twin")
    github.add_runner_group("acme", "twin", allows_public=True)
    with pytest.raises(Refused, match='2 runner groups named "twin"'):
        await api.scale_sets.open(arc(runner_group="twin"), "us")
    await api.scale_sets.open(arc(), "us")


async def test_a_set_that_public_repositories_could_use_needs_allow_public(api, github):
    github.add_runner_group("acme", "open", allows_public=True)
    github.add_repository("acme/site", public=True)
    for keys in ({"runner_group": "open"}, {"scopes": ["acme/site"]}):
        with pytest.raises(Refused, match="allow_public"):
            await api.scale_sets.open(arc(**keys), "us")
        with pytest.raises(Refused, match="allow_public"):
            await api.runners.register(arc(**keys), RUNNER)
    assert not github.scale_sets.sets
    await api.scale_sets.open(arc(runner_group="open", allow_public=True), "us")


async def test_a_set_that_was_deleted_is_made_again(api, github):
    await api.runners.register(arc(), RUNNER)
    github.scale_sets.sets.clear()
    with pytest.raises(Unavailable):
        await api.runners.register(arc(), RUNNER)
    await api.runners.register(arc(), RUNNER)
    assert [runner.scale_set for runner in github.runners] == list(github.scale_sets.sets)


async def test_no_token_follows_github_to_an_address_in_the_clear():
    async with open_transport("https://127.0.0.1:1", Network(), time.time) as transport:
        with pytest.raises(Refused, match="in the clear"):
            transport.at(URL("http://127.0.0.1:1/queue"))


async def test_a_refused_listing_of_sets_runners_keeps_what_rest_listed(github, clock, monkeypatch):
    monkeypatch.setattr(SetRunners, "_agents", AsyncMock(side_effect=Refused("Forbidden")))
    github.register("acme", "plain", ["linux"])
    auth = TokenAuth(Secret(github.token))
    settings = GitHubSettings(url=github.url, auth=auth, scopes=(), set_scopes=frozenset([ACME]))
    async with connect(settings, Network(), clock) as api:
        with pytest.raises(PartlyListed, match="Forbidden") as caught:
            await api.runners.list(ACME)
    assert [runner.name for runner in caught.value.runners] == ["plain"]
