"""How the runner behaves. `make test-runner` holds GitHub's own runner to these tests too."""

import pytest

from tests.demo.runner.host import hosted


@pytest.fixture
async def host(tmp_path):
    async with hosted(tmp_path) as host:
        yield host


@pytest.fixture
def gh(host):
    return host.gh
