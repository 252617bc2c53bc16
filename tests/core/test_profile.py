from pathlib import Path

import pytest

from hostler.core.model.pools import Pool
from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import Config, GitHubSettings, Network, TokenAuth
from hostler.core.profile import profile
from hostler.providers.ec2.settings import Ec2Needs

PROXY = Secret("http://proxy.example:3128")
LOOPBACK = "localhost,127.0.0.1,::1"


def variables(*no_proxy, url="https://github.example", proxy=PROXY, **needs):
    pool = Pool(name="linux", labels=("linux",), scopes=(Scope("acme"),), needs=needs)
    config = Config(
        state_dir=Path("state"),
        github=GitHubSettings(url=url, auth=TokenAuth(Secret("token")), scopes=pool.scopes),
        network=Network(proxy=proxy, no_proxy=no_proxy),
        pools=(pool,),
    )
    return profile(pool, config).env


def test_a_wildcard_is_spelt_as_the_runner_reads_it():
    env = variables("*.corp", ".lab", "git.example:8443")
    assert env["no_proxy"] == env["NO_PROXY"] == f".corp,.lab,git.example:8443,{LOOPBACK}"


@pytest.mark.parametrize("entry", [".github.example", "example", "github.example:443"])
def test_a_domain_that_takes_github_off_our_proxy_takes_it_off_the_runners(entry):
    assert "github.example" in variables(entry)["no_proxy"].split(",")


def test_a_job_reaches_its_own_servers_directly():
    assert variables()["no_proxy"] == variables("localhost")["no_proxy"] == LOOPBACK


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_a_github_on_loopback_is_reached_as_the_coordinator_reaches_it(host):
    assert variables(".corp", url=f"http://{host}:8000")["no_proxy"] == ".corp"


def test_an_instance_reaches_its_metadata_directly():
    assert variables(ec2=Ec2Needs(launch_template="ci"))["no_proxy"] == (
        f"{LOOPBACK},169.254.169.254"
    )


def test_with_a_star_no_proxy_is_named():
    assert variables(".corp", "*") == {"GH_OWNER": "acme", "no_proxy": "*", "NO_PROXY": "*"}


def test_without_a_proxy_nothing_is_said_of_one():
    assert variables(".corp", proxy=None) == {"GH_OWNER": "acme"}
