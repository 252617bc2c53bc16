"""The rule for where commands send the admin token. Nothing is looked up or dialled."""

from types import SimpleNamespace

import psutil
import pytest

from hostler.cli.operate.client import check_on_this_host
from hostler.core.model.errors import Refused


def test_plain_http_carries_it_only_within_this_host(monkeypatch):
    own = {"eth0": [SimpleNamespace(address="192.0.2.7")]}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: own)
    for address in ("127.0.0.2", "::1", "192.0.2.7"):
        check_on_this_host(address)
    with pytest.raises(Refused, match="would travel in the clear"):
        check_on_this_host("192.0.2.8")
