"""Machines get a secret of the coordinator's only if the file says so."""

import pytest

from hostler import config
from hostler.core.profile import profile

LOGIN = {"https_proxy": "http://ann:hunter2@proxy.test:3128"}
PROCESS = '[agent]\ndriver = "process"\n'


def for_jobs(loaded):
    return profile(loaded.pools[0], loaded).env


@pytest.mark.parametrize("name", ["https_proxy", "HTTPS_PROXY", "all_proxy"])
@pytest.mark.parametrize("login", ["ann:hunter2", "hunter2", ":hunter2", "ann:hunter2%40x"])
def test_the_environments_proxy_reaches_machines_without_its_login(load, name, login):
    loaded = load(env={name: f"http://{login}@proxy.test:3128"})
    assert "hunter2" in loaded.network.proxy.reveal()
    assert for_jobs(loaded)["https_proxy"] == "http://proxy.test:3128"
    assert "hunter2" not in str(for_jobs(loaded))
    assert ["network.machine_proxy" in warning for warning in loaded.warnings] == [True]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('proxy = "${https_proxy}"', LOGIN["https_proxy"]),
        ('machine_proxy = "http://ci:own@other.test:81"', "http://ci:own@other.test:81"),
        ('proxy = "${https_proxy}"\nmachine_proxy = ""', None),
    ],
)
def test_the_file_says_which_proxy_machines_get(load, keys, expected):
    loaded = load(f"[network]\n{keys}", env=LOGIN)
    assert (for_jobs(loaded).get("https_proxy"), loaded.warnings) == (expected, ())
    assert loaded.network.proxy.reveal() == LOGIN["https_proxy"]


@pytest.mark.parametrize("key", ["pre_runner_script", "cleanup_script"])
def test_a_script_gets_only_the_variables_that_its_pool_lists(load, refusal, key):
    env = {"MIRROR": "m", "SECRET": "hunter2"}
    pool = f"reuse = true\nscript_variables = ['MIRROR']\n{key} = "
    assert getattr(load(pool=pool + "'get ${MIRROR}'", env=env).pools[0], key) == "get m"
    message = refusal(pool=pool + "'get ${MIRROR} ${SECRET}'", env=env)
    assert 'script_variables = ["SECRET"]' in message
    assert "hunter2" not in message


@pytest.mark.parametrize("line", ["", "process.expose_secrets = false"])
def test_the_process_driver_needs_its_key_in_either_kind_of_file(refusal, path, line):
    assert refusal(PROCESS + line).startswith("agent.process.expose_secrets: is not true")
    path.write_text(PROCESS + line)
    with pytest.raises(config.ConfigError, match="expose_secrets = true"):
        config.load_host(path, {})
