"""Jobs from end to end, under a real `hostler serve`.

Both suites run these on the stand-in runner, under the process driver. `make test-runner` runs
them on GitHub's own runner, under the container driver too.
"""

import pytest

from tests.runner.sites import ContainerSite, ProcessSite
from tests.support.machines import dockerd
from tests.support.runners import RUNNER

CONTAINER = pytest.param("container", marks=pytest.mark.system)


@pytest.fixture(params=["process", CONTAINER] if RUNNER.is_real else ["process"])
async def site(request, serve):
    serve.use_proxy()
    if request.param == "process":
        yield ProcessSite(serve)
    else:
        with ContainerSite(serve, dockerd.shared(request)).connected() as site:
            yield site
    assert serve.proxy.refused == []
    assert "Traceback" not in serve.log
