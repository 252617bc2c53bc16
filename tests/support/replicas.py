"""Two real `hostler serve` on one DynamoDB table, each with its own port and state_dir."""

import copy
from contextlib import AsyncExitStack, asynccontextmanager

from hostler.demo.runner import install
from tests.support.aws.cloud import cloud
from tests.support.serve import ON_DEMAND, free_port
from tests.support.waiting import until


@asynccontextmanager
async def replicas(folder, dynamodb_url):
    """Neither is started. GitHub's webhooks go to the second."""
    for name in ("first", "second"):
        (folder / name).mkdir()
    async with AsyncExitStack() as stack:
        second = await stack.enter_async_context(cloud(folder / "second", dynamodb_url, boot=None))
        first = copy.copy(second)
        first.folder, first.port = folder / "first", free_port()
        first.config, first.url = first.folder / "hostler.toml", f"http://127.0.0.1:{first.port}"
        install(first.folder / "runner")
        stack.push_async_callback(first.close)
        yield first, second


def configure(replica, **options):
    store = f'[store]\nkind = "dynamodb"\ntable = "{replica.table}"'
    replica.configure(store, "[timing]\npoll = 600", ON_DEMAND, **options)


async def leads(replica):
    return "hostler_leading 1.0" in await replica.get("/metrics/replica")


async def until_leading(replica):
    await until(lambda: leads(replica), interval=0.2)
