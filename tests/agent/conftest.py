import contextlib

import psutil
import pytest

from hostler.providers.agents.provider import AgentsProvider
from tests.agent.rig import INSTALLATION, Host
from tests.support.virtual import clock


@pytest.fixture
def bundles():
    return {"linux": b"the bundle"}


@pytest.fixture
def provider(bundles):
    return AgentsProvider(INSTALLATION, bundles.__getitem__, clock)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def processes(tmp_path, monkeypatch, system):
    """List what this test's machines are running. None may be left when it ends."""
    monkeypatch.setenv("LC_TEST_FOLDER", str(tmp_path))

    def running():
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("LC_TEST_FOLDER") == str(tmp_path):
                    found.append(process)
        return found

    yield running
    left = running()
    for process in left:
        with contextlib.suppress(psutil.Error):
            process.kill()
    assert not left
