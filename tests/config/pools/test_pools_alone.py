from pathlib import Path

import pytest

from hostler import config
from hostler.core.model.pools import Price

EXAMPLES = Path(__file__).parents[3] / "examples"
POOLS = """
[[runners]]
labels = "quick"
count = 1
runner_group = "${GROUP}"
repositories = ["api", "acme/web"]
pre_runner_script_file = "absent.sh"

[[pools]]
labels = "build"
warm = "auto"
daily_budget = 5
ec2.hourly_price = 0.2
ec2.subnets = "${SUBNETS}"
"""


@pytest.mark.parametrize(
    ("rest", "scopes"),
    [
        ("", []),
        ('[github]\nscope = "acme"\ntoken = "${TOKEN}"', ["acme"]),
        ('[github]\nscope = "${ORG}"\nprivate_key_file = "absent.pem"', []),
        ('[store]\ntable = "${TABLE}"\n[agent]\ndriver = "qemu"', []),
    ],
)
def test_pools_load_without_the_rest_of_the_file(path, rest, scopes):
    path.write_text(POOLS + rest)
    quick, build = config.load_pools(path, {})
    assert (quick.name, quick.min, build.name, build.target_wait_s) == ("quick", 1, "build", 20)
    assert build.prices == (Price("ec2", 0.2, 60),)
    assert [scope.path for scope in build.scopes] == scopes


@pytest.mark.parametrize("name", ["hostler", "company", "maintainer", "ios-team/hostler"])
def test_the_examples_need_no_secret(name):
    assert config.load_pools(EXAMPLES / f"{name}.toml", {})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "pools: there are none"),
        ('[[pool]]\nlabels = "a"', "did you mean pools"),
        ('[[pools]]\nlabels = "a"\nwarn = 1', "did you mean warm"),
        ('[[pools]]\nlabels = "a"\nmax = "${MAX}"', "MAX is not set"),
    ],
)
def test_a_mistake_in_a_pool_is_still_refused(path, text, expected):
    path.write_text(text)
    with pytest.raises(config.ConfigError, match=expected):
        config.load_pools(path, {})
