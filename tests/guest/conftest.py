import sys

import pytest

from tests.guest.boxed import Box
from tests.guest.clocks import SteppedClock
from tests.guest.mail.server import Server
from tests.guest.rig import Rig, python39
from tests.support.machines.sandbox import require_sandbox


@pytest.fixture
def rig(tmp_path, system):
    rig = Rig(tmp_path, sys.executable)
    yield rig
    rig.close()


@pytest.fixture
def clock(rig, tmp_path):
    """Stop the clock of the rig's machine, so that only the test's steps move it."""
    rig.clock = SteppedClock(tmp_path / "clock")
    return rig.clock


@pytest.fixture(params=["current", "3.9"])
def each_python(request, rig):
    if request.param == "3.9":
        rig.change(python=python39())


@pytest.fixture
def serve():
    servers = []

    def start(answer, tls=None):
        servers.append(Server(answer, tls))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def box(tmp_path, system):
    require_sandbox()
    box = Box(tmp_path / "machine")
    yield box
    box.mailbox.close()
