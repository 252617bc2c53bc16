import base64
import json

import pytest

from hostler.demo.runner import install
from tests.demo.runner.host import AS_ROOT, LISTENER, has_ended
from tests.support.runners import RUNNER, stand_in_only
from tests.support.waiting import until

takes_minutes = stand_in_only("the real one takes minutes")


@pytest.fixture
def hurried(host):
    """A minute of the real runner's passes in a quarter of a second."""
    install(host.root, time_scale=0.004)


async def test_a_listener_that_is_removed_exits_0_and_cannot_come_back(gh, host):
    config = await host.jit()
    listener = await (await host.listen(config)).listening()
    gh.remove_runner(gh.runners[0])
    assert await listener.exit() == 0
    assert "The runner no longer exists on the server" in listener.err
    assert list(host.root.glob(".*")) == []
    again = await host.listen(config)
    assert await again.exit() == 1
    assert "The runner registration has been deleted from the server" in again.err


async def test_a_runner_with_the_wrong_key_gets_no_token(gh, host):
    assert await host.configure() == 0
    files = json.loads(base64.b64decode(gh.broker.jit_config(gh.runners[0], gh.url, "_work")))
    key = base64.b64decode(files[".credentials_rsaparams"])
    (host.root / ".credentials_rsaparams").write_bytes(key)
    assert await host.start(LISTENER, "run").exit() == 1
    assert set(gh.broker.calls.log) == {("token", 400)}


@takes_minutes
async def test_refused_a_new_token_it_retries_for_long_and_says_so_once(gh, host, hurried):
    gh.broker.poll_s = 0.01
    poll = gh.broker.calls.delay("message", times=1)
    listener = await host.listen()
    await until(lambda: poll.hits)
    gh.broker.calls.fail("message", 401)
    gh.remove_runner(gh.runners[0])
    poll.end()
    assert await listener.exit() == 2
    assert listener.err.count("Runner connect error") == 1
    assert gh.broker.calls.log.count(("token", 400)) > 50


@takes_minutes
async def test_failed_polls_print_nothing_for_four_minutes(gh, host, hurried):
    gh.broker.calls.fail("message", times=23)
    job = host.queue("true")
    listener = await host.listen()
    assert (await listener.exit(), listener.err, job.conclusion) == (0, "", "success")
    failing = gh.broker.calls.fail("message")
    listener = await host.listen()
    await until(lambda: "Runner connect error" in listener.err)
    assert failing.hits >= 24


@takes_minutes
async def test_failed_session_requests_print_one_line_and_are_retried(gh, host, hurried):
    gh.broker.calls.fail("session", times=20)
    listener = await (await host.listen()).listening()
    assert listener.err.count("Runner connect error") == 1
    assert "Runner reconnected." in listener.out


async def test_a_poll_that_is_unauthorised_with_a_fresh_token_cancels_the_job_and_exits_1(gh, host):
    gh.broker.poll_s = 0.1
    listener = await host.listen()
    job, child = await host.blocked_job()
    tokens = gh.broker.calls.count("token")
    gh.broker.calls.fail("message", 401)
    assert await listener.exit(15) == 1
    assert (job.conclusion, has_ended(child)) == ("cancelled", True)
    assert gh.broker.calls.count("token") > tokens


@takes_minutes
async def test_a_session_conflict_is_tried_8_times_and_exits_5(gh, host, hurried):
    await (await host.listen()).listening()
    second = host.start(LISTENER, "run")
    assert await second.exit() == 5
    assert second.err.count("A session for this runner already exists.\n") >= 8
    assert (gh.broker.calls.log.count(("session", 409)), gh.runners[0].online) == (8, True)


@pytest.mark.parametrize(("told", "code"), [("0", 1), ("1", 7)])
async def test_an_old_runner_listens_and_is_then_refused(gh, host, told, code):
    gh.broker.minimum_version = gh.broker.latest_version = "9.0.0"
    job = host.queue("true")
    listener = await host.listen(ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=told)
    assert await listener.exit() == code
    assert "Listening for Jobs" in listener.out
    assert "is deprecated and cannot receive messages" in listener.err
    assert (job.assigned_at, gh.broker.calls.count("package")) == (None, 0)


@pytest.mark.parametrize(("flags", "code"), [((), 3), (("--ephemeral",), 4)])
async def test_a_script_that_outlives_the_listener_finishes_its_update(gh, host, flags, code):
    gh.broker.latest_version = "9.0.0"
    await host.configure("--labels", "linux", *flags)
    job = host.queue("true")
    assert await host.start(LISTENER, "run").exit() == code
    await until((host.root / "update.finished").exists)
    for name in ("bin", "externals"):
        assert (host.root / name).readlink() == host.root / f"{name}.9.0.0"
        assert (host.root / f"{name}.{RUNNER.version}").is_dir()
    again = host.start(LISTENER, "run")
    await until(lambda: job.conclusion == "success")
    assert ("'9.0.0'" in again.out, gh.broker.calls.count("package")) == (True, 1)


async def test_run_sh_relaunches_after_an_update_with_the_same_jit_config(gh, host):
    gh.broker.latest_version = "9.0.0"
    config = gh.broker.jit_config(gh.register("acme", "r", ["linux"]), gh.url, "_work")
    job = host.queue("true")
    assert await host.start("run.sh", "--jitconfig", config, **AS_ROOT).exit(10) == 0
    assert "Current runner version: '9.0.0'" in job.uploaded_log
