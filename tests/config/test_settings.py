"""Every table but the pools."""

import pytest
import trustme

from hostler import config
from hostler.core.model.settings import Timing


@pytest.mark.parametrize(
    ("listen", "host", "url"),
    [
        ("localhost:81", "localhost", "http://localhost:81"),
        ("[::1]:81", "::1", "http://[::1]:81"),
        ("[::]:81", "::", "http://[::1]:81"),
        (":81", "0.0.0.0", "http://127.0.0.1:81"),
    ],
)
def test_the_url_follows_from_where_the_server_listens(load, listen, host, url):
    server = load(f'[server]\nlisten = "{listen}"').server
    assert (server.host, server.port, server.url) == (host, 81, url)


@pytest.mark.parametrize(
    "listen", ["8080", "host", "::1:80", ":0", ":65536", "http://a:1", "a b:1"]
)
def test_a_bad_listening_address_is_refused(refusal, listen):
    assert refusal(f'[server]\nlisten = "{listen}"').startswith("server.listen: must be a host")


def test_the_servers_url_may_have_a_path(load):
    assert load('[server]\nurl = "https://CI.example/a/"').server.url == "https://ci.example/a"


def test_tls_needs_a_certificate_and_its_own_key(load, refusal, tmp_path):
    authority = trustme.CA()
    ours, other = authority.issue_cert("localhost"), authority.issue_cert("localhost")
    ours.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    ours.private_key_pem.write_to_path(tmp_path / "key")
    other.private_key_pem.write_to_path(tmp_path / "other")
    table = '[server]\ntls_cert = "cert"\n'
    server = load(table + 'tls_key = "key"').server
    assert (server.tls_key, server.url) == (tmp_path / "key", "https://127.0.0.1:8080")
    assert refusal(table).startswith("server.tls_key: is missing")
    assert refusal(table + 'tls_key = "gone"').startswith("server.tls_key: cannot be read")
    assert "do not load as a pair" in refusal(table + 'tls_key = "other"')


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("https://api.github.com/", "https://github.com"),
        ("GitHub.com", "https://github.com"),
        ("https://api.acme.ghe.com", "https://acme.ghe.com"),
        ("https://git.example:8443/api/v3/", "https://git.example:8443"),
        ("https://api.git.example:443", "https://api.git.example"),
        ("http://127.0.0.1:9/", "http://127.0.0.1:9"),
        ("http://[::1]:9", "http://[::1]:9"),
    ],
)
def test_githubs_address_is_tidied(load, typed, meant):
    assert load(github=f'url = "{typed}"').github.url == meant


def test_githubs_address_takes_no_scope(refusal):
    assert "goes in github.scope" in refusal(github='url = "https://github.com/acme"')


def test_http_to_another_host_must_go_through_a_proxy(load, refusal):
    url, proxy = 'url = "http://git.corp.example"', {"http_proxy": "proxy:3128"}
    assert load(github=url, env=proxy).github.url == "http://git.corp.example"
    assert "in the clear" in refusal(github=url)
    assert "in the clear" in refusal(github=url, env={**proxy, "no_proxy": ".corp.example"})
    assert "not valid" in refusal(github='url = "http://xn--a.example"')


@pytest.mark.parametrize("no_proxy", ["10.0.0.0/8", "10.0.0.5:80"])
def test_http_is_refused_however_no_proxy_covers_its_address(load, refusal, no_proxy):
    url, proxy = 'url = "http://10.0.0.5"', {"http_proxy": "proxy:3128"}
    assert "in the clear; use https" in refusal(github=url, env={**proxy, "no_proxy": no_proxy})
    assert (
        load(github=url, env={**proxy, "no_proxy": "10.1.0.0/16"}).github.url == "http://10.0.0.5"
    )


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Acme/ ", "acme"),
        ("orgs/acme", "acme"),
        ("https://github.com/Acme?tab=repositories", "acme"),
        ("https://github.com/organizations/acme/settings/actions/runners", "acme"),
        ("github.com/acme/API.js.git", "acme/api.js"),
        ("git@github.com:acme/api.git", "acme/api"),
        ("https://github.com/acme/api/settings/hooks", "acme/api"),
        ("https://api.github.com/repos/acme/api", "acme/api"),
        ("https://github.com/enterprises/Acme/settings", "enterprises/acme"),
    ],
)
def test_a_scope_may_be_pasted(load, typed, meant):
    loaded = load(base=f'[github]\ntoken = "t"\nscope = ["{typed}", "{meant}"]')
    assert [scope.path for scope in loaded.github.scopes] == [meant]


@pytest.mark.parametrize("typed", ["Acme Ltd", "acme/*", "a/b/c", "acme/..", "enterprises/"])
def test_a_scope_that_github_could_not_have_is_refused(refusal, typed):
    message = refusal(base=f'[github]\ntoken = "t"\nscope = "{typed}"')
    assert message.startswith("github.scope: must be an organisation")


def test_a_scope_on_another_github_is_refused(refusal):
    assert "set github.url" in refusal(pool='scope = "https://git.example/acme"')


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_the_usual_proxy_variables_apply_unless_the_file_speaks(load, case):
    env = {case("https_proxy"): "me:pw@proxy:3128/", case("no_proxy"): "A.example, .b,"}
    network = load(env=env).network
    assert network.proxy.reveal() == "http://me:pw@proxy:3128"
    assert network.no_proxy == ("a.example", ".b")
    network = load('[network]\nproxy = ""\nno_proxy = []', env=env).network
    assert (network.proxy, network.no_proxy) == (None, ())


def test_an_unusable_proxy_variable_is_named(refusal):
    assert "ALL_PROXY must be an http" in refusal(env={"ALL_PROXY": "socks5://proxy:1080"})


def test_only_the_certificates_of_a_ca_file_are_kept(load, refusal, tmp_path):
    authority = trustme.CA()
    certificate, key = authority.cert_pem.bytes(), authority.private_key_pem.bytes()
    (tmp_path / "both").write_bytes("# Société\n".encode() + key + certificate)
    (tmp_path / "key").write_bytes(key)
    assert load('[network]\nca_file = "both"').network.ca_pem == certificate.decode()
    assert "holds no certificate" in refusal('[network]\nca_file = "key"')


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("90", 90),
        ("0.25", 0.25),
        ('"90"', 90),
        ('"500ms"', 0.5),
        ('"1h30m"', 5400),
        ('"1.5h"', 5400),
        ('"30d"', 2_592_000),
        ('" 2 hours 5 min "', 7500),
    ],
)
def test_durations(load, typed, seconds):
    assert load(f"[timing]\nsweep = {typed}").timing.sweep_s == seconds


@pytest.mark.parametrize(
    "typed",
    ["0", "-1", "inf", "nan", "true", '""', '"1h30"', '"1M"', '"1,5h"', '"9999d"', "01:30:00"],
)
def test_a_doubtful_duration_is_refused(refusal, typed):
    assert refusal(f"[timing]\nsweep = {typed}").startswith("timing.sweep: must be")


def test_each_timing_reaches_its_setting(load):
    keys = "reconcile = 1\npoll = 2\nsweep = 3\norphan_grace = 0\nheartbeat = 4\nwatchdog = 6"
    assert load(f"[timing]\n{keys}").timing == Timing(
        reconcile_s=1, poll_s=2, sweep_s=3, orphan_grace_s=0, heartbeat_s=4, watchdog_s=6
    )


def test_polling_is_quicker_without_a_webhook(load):
    assert load().timing.poll_s == 5
    assert load(github='webhook_secret = "s"').timing.poll_s == 60


def test_a_self_signed_server_speaks_https_to_the_commands_too(load, refusal, path):
    table = '[server]\ntls = "self-signed"\n'
    assert not load().server.self_signed
    server = load(table).server
    assert (server.self_signed, server.url) == (True, "https://127.0.0.1:8080")
    assert config.load_access(path, {})[1] == server
    assert refusal(table + 'tls_cert = "cert"').startswith("server.tls: is given as well")
