"""Settings that Hostler could follow, but GitHub's runner does not."""

import pytest

TOKEN = 'registration = "token"'


def test_a_token_cannot_register_with_a_github_on_a_port_of_its_own(refusal):
    message = refusal(github='url = "https://git.example:8443"', pool=TOKEN)
    assert 'registration (pool "linux"): cannot work with the port in github.url' in message
    assert 'use "jit", or serve GitHub at https://git.example too' in message


@pytest.mark.parametrize(("port", "pool"), [(":8443", ""), (":443", TOKEN), ("", TOKEN)])
def test_either_alone_is_fine(load, port, pool):
    assert load(github=f'url = "https://git.example{port}"', pool=pool).warnings == ()


def warnings(load, host, no_proxy, proxy="http://proxy.example:3128"):
    network = f'[network]\nproxy = "{proxy}"\nno_proxy = "{no_proxy}"'
    return load(network, github=f'url = "https://{host}"').warnings


@pytest.mark.parametrize(
    ("host", "entry"),
    [
        ("10.0.0.5", "10.0.0.5"),
        ("10.0.0.5", "10.0.0.0/8"),
        ("10.0.0.5:8443", "10.0.0.5:8443"),
        ("[fd00::5]", "fd00::/8"),
    ],
)
def test_a_github_that_only_hostler_would_reach_directly_gets_a_warning(load, host, entry):
    (warning,) = warnings(load, host, entry)
    assert "runners will reach github.url through the proxy" in warning


def test_so_does_any_other_address(load):
    (warning,) = warnings(load, "git.example", ".corp,192.168.0.0/16")
    assert "ignores addresses and ranges in no_proxy, such as 192.168.0.0/16" in warning


@pytest.mark.parametrize("no_proxy", [".corp,127.0.0.1,::1,169.254.0.0/16", "10.0.0.5,*"])
def test_addresses_that_make_no_difference_to_the_runner_get_none(load, no_proxy):
    assert warnings(load, "10.0.0.5", no_proxy) == ()
    assert warnings(load, "10.0.0.5", "10.0.0.5", proxy="") == ()
