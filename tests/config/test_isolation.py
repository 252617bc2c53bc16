"""`agent.firewall`, and what a file shows of whether its host isolates jobs."""

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.providers.agents.wiring import endpoints

PUBLIC = 'allow_public = true\nagents.image = "/dev/null"'


def table(driver, lines=""):
    return f'[agent]\ndriver = "{driver}"\nlabels = "linux"\n{lines}\n'


@pytest.mark.parametrize(
    ("driver", "lines", "words", "external_mends_it"),
    [
        ("container", 'container.runtime = "sysbox-runc"', "get past its firewall", True),
        ("container", 'container.runtime = "runsc"', "get past its firewall", True),
        ("container", 'container.network = "host"', "not the machine's own", False),
        ("container", 'container.mounts = ["cache:/cache"]', 'add ":ro"', False),
        ("qemu", 'qemu.args = ["-nic", "user"]', "has no firewall", True),
        ("qemu", 'qemu.args = ["-virtfs", "local,path=/srv"]', "add readonly=on", False),
        ("tart", "", "its LAN and other VMs", True),
        ("tart", "tart.softnet = true", "every port of the Mac", True),
    ],
)
def test_a_public_pool_is_told_why_a_host_is_not_isolated(
    load, path, driver, lines, words, external_mends_it
):
    (warning,) = load(table(driver, lines), pool=PUBLIC).warnings
    assert "may not serve allow_public" in warning
    assert words in warning
    external = load(table(driver, f'{lines}\nfirewall = "external"'), pool=PUBLIC)
    assert any("allow_public" in each for each in external.warnings) is not external_mends_it

    path.write_text(table(driver, lines))
    assert words in CliRunner().invoke(main, ["check", "--config", str(path)]).output


def test_only_a_key_that_says_so_takes_the_firewall_away(load):
    assert load(table("container"), pool=PUBLIC).warnings == ()
    (warning,) = load(table("container", 'firewall = "off"'), pool=PUBLIC).warnings
    assert 'agent.firewall = "off"' in warning


def test_what_jobs_may_reach_is_a_network_a_name_or_an_address(load):
    entries = ("10.1.2.3/16", "cache.corp", "Cache.corp:443", "fd12::/48", "[fd12::1]:80")
    loaded = load(table("container", f"firewall_allow = {list(entries)}"))
    assert loaded.agent.firewall_allow == entries


@pytest.mark.parametrize(
    "entry",
    ["http://a", "10.0.0.0/8:80", "a:0", "a:65536", "10.1.2", "a..b", "*", "localhost:80", "::1"],
)
def test_anything_else_is_refused(refusal, entry):
    problem = refusal(table("container", f'firewall_allow = ["a", "{entry}"]'))
    assert problem.startswith("agent.firewall_allow: item 2")


def test_jobs_may_reach_the_proxy_and_a_github_that_is_not_behind_it(load):
    assert endpoints(load(table("container"))) == ("github.com:443",)
    proxy = '[network]\nproxy = "http://[fd12::1]:3128"\n'
    assert endpoints(load(table("container") + proxy)) == ("[fd12::1]:3128",)
    direct = load(table("container") + proxy + 'no_proxy = "github.com"\n')
    assert endpoints(direct) == ("[fd12::1]:3128", "github.com:443")
