import gc
import os
from pathlib import Path

import pytest

from hostler.demo.github import GitHub
from tests.support.guard import sitecustomize
from tests.support.ministack import ministack
from tests.support.serve import Serve

for name in list(os.environ):
    if name.lower().endswith("_proxy") or name.startswith(("AWS_", "HOSTLER_CONFIG")):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_SERVICE_ENDPOINT="http://127.0.0.1:9",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    PYTHONPATH=str(Path(sitecustomize.__file__).parent),
)
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure():
    """Savings for the tests alone. The benchmarks import this file too, and must pay in full."""
    # Each TLS context would parse all the system's authorities, and nothing here is theirs.

    os.environ["SSL_CERT_FILE"] = os.devnull
    gc.set_threshold(50_000)
    Serve.forks = True


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(items):
    """The longest waits go first, so that they overlap the rest and are not left for last."""
    longest = ("test_qemu.py", "test_replicas.py", "test_ec2_lifecycle.py")
    items.sort(key=lambda item: not (item.path.parent.name == "e2e" and item.path.name in longest))


@pytest.fixture(scope="session")
def shared_data():
    """GitHub's API description and example payloads, which live beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("GitHub's API description and payloads are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
async def serve(tmp_path):
    """A real coordinator, yet to be configured and started."""
    async with GitHub() as github:
        serve = Serve(tmp_path, github)
        try:
            yield serve
        finally:
            await serve.close()
            print(serve.log)


@pytest.fixture(scope="session")
def dynamodb_url(tmp_path_factory):
    """One emulator for the session, so each test names a table of its own."""
    with ministack(tmp_path_factory.mktemp("ministack")) as url:
        yield url
