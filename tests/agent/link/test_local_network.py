"""What a Mac's agent says when macOS may be keeping it from its coordinator."""

import errno
import platform
import socket

import pytest

from hostler.agent.link.dialling import dialler
from hostler.agent.link.joining import Address
from hostler.core.model.errors import Unavailable
from hostler.core.model.settings import Network


@pytest.mark.parametrize(
    ("macos", "number", "advised"),
    [
        ("15.5", errno.EHOSTUNREACH, True),
        ("26.0.1", errno.EHOSTUNREACH, True),
        ("15.5", errno.ECONNREFUSED, False),
        ("14.7", errno.EHOSTUNREACH, False),
        ("", errno.EHOSTUNREACH, False),
    ],
)
async def test_no_route_on_a_recent_mac_points_to_the_consent(monkeypatch, macos, number, advised):
    def refuse(*_):
        raise OSError(number, "it failed")

    monkeypatch.setattr(platform, "mac_ver", lambda: (macos, ("", "", ""), ""))
    monkeypatch.setattr(socket.socket, "connect", refuse)
    async with dialler(Address("http://127.0.0.1:9"), Network()) as coordinator:
        with pytest.raises(Unavailable, match="cannot connect") as failure:
            await coordinator.link("credential", None)
    assert ("Local Network" in str(failure.value)) == advised
