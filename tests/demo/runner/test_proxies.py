"""The stand-in runner's proxy for tokens and config.sh. Nothing here makes a connection."""

from urllib.parse import urlsplit

import pytest

from hostler.demo.runner.program.client.proxies import proxy_for, runners_rule

PROXY = "http://127.0.0.1:3128"


@pytest.fixture(autouse=True)
def proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", PROXY)


@pytest.mark.parametrize("entry", ["192.0.2.1", "192.0.2.0/24"])
def test_an_address_in_no_proxy_does_not_count(monkeypatch, entry):
    monkeypatch.setenv("no_proxy", entry)
    assert proxy_for(urlsplit("https://192.0.2.1/acme"), runners_rule) == urlsplit(PROXY)


@pytest.mark.parametrize("entry", ["github.test", ".test", "test:443", "*"])
def test_a_name_in_no_proxy_counts_and_the_stand_in_then_keeps_to_loopback(monkeypatch, entry):
    monkeypatch.setenv("no_proxy", f"other.example, {entry}")
    with pytest.raises(ValueError, match="loopback only"):
        proxy_for(urlsplit("https://github.test/acme"), runners_rule)
