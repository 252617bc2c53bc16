from tests.demo.runner.host import AS_ROOT, LISTENER
from tests.support.github.proxy import GITHUB_URL
from tests.support.waiting import until


async def test_a_configured_runner_has_default_labels_and_serves_until_removed(gh, host):
    gh.broker.latest_version = "9.0.0"
    group = gh.add_runner_group("acme", "Ours")
    flags = ("--labels", "linux,big", "--runnergroup", "ours", "--work", "w", "--disableupdate")
    assert await host.configure(*flags) == 0
    assert all((host.root / name).exists() for name in (".env", ".path", "svc.sh"))
    (runner,) = gh.runners
    assert {"self-hosted", "big"} < set(runner.labels)
    assert runner.group is group
    jobs = [host.queue("pwd") for _ in range(2)]
    listener = host.start(LISTENER, "run")
    await until(lambda: all(job.conclusion == "success" for job in jobs))
    assert jobs[0].log == f"{host.root}/w/api/api\n"
    token = (await host.post("remove-token"))["token"]
    gh.broker.removal_notice_s = 0
    assert await host.start("config.sh", "remove", "--token", token, **AS_ROOT).exit() == 0
    assert await listener.exit() == 0
    assert gh.runners == []


async def test_configuring_fails_on_a_bad_token_or_group_a_taken_name_or_a_second_time(gh, host):
    old = gh.register("acme", "r", ["old"])
    assert await host.configure("--replace", token="wrong") == 1
    assert await host.configure("--replace", "--runnergroup", "missing") == 1
    assert await host.configure() == 1
    assert gh.runners == [old]
    assert await host.configure("--replace", "--no-default-labels", "--labels", "new", "--x") == 0
    assert await host.configure("--replace") == 1
    assert await host.start("config.sh", "remove", "--local", **AS_ROOT).exit() == 0
    assert [runner.labels for runner in gh.runners] == [["new"]]
    assert not (host.root / ".runner").exists()


async def test_deleting_three_files_is_enough_to_configure_again(gh, host):
    assert await host.configure("--ephemeral") == 0
    for name in (".runner", ".credentials", ".credentials_rsaparams"):
        (host.root / name).unlink()
    assert await host.configure("--ephemeral", "--replace", "--labels", "linux") == 0
    job = host.queue("true")
    assert await host.start(LISTENER, "run").exit() == 0
    assert (job.conclusion, gh.runners) == ("success", [])


async def test_config_sh_drops_the_urls_port(host):
    await host.configure(url=f"{GITHUB_URL}:8443")
    assert host.proxy.passed[0] == f"POST {GITHUB_URL}/api/v3/actions/runner-registration"
