"""A stranger's job under a real `hostler serve`, with no key set against it."""

import hmac
import json

import aiohttp
import pytest

from hostler.demo.github import documents
from tests.support.serve import ON_DEMAND, SECRET
from tests.support.waiting import until

pytestmark = pytest.mark.system


async def has_spare(serve):
    return await serve.machines("idle", "running")


async def test_a_public_repositorys_job_gets_no_runner_of_an_open_group(serve):
    serve.github.add_repository("acme/lib", public=True)
    serve.github.groups["acme"][0].allows_public = True
    serve.configure(ON_DEMAND + "warm = 1")
    stranger = serve.queue(repository="acme/lib")
    await serve.start()
    await until(lambda: has_spare(serve), interval=0.1)
    await serve.finish(own := serve.queue())
    assert (stranger.status, own.runner.scope) == ("queued", "acme/api")


@pytest.mark.parametrize("registration", ["jit", "token"])
async def test_an_unlisted_repositorys_job_does_not_take_the_spare(serve, registration):
    serve.github.add_repository("acme/site")
    serve.use_proxy()
    serve.configure(
        ON_DEMAND + f'warm = 1\nrepositories = ["api"]\nregistration = "{registration}"'
    )
    await serve.start()
    await until(lambda: serve.listening)
    other = serve.queue(repository="acme/site")
    await serve.finish(serve.queue())
    assert other.status == "queued"


@pytest.mark.parametrize(
    ("event", "keys"), [("public", {}), ("repository", {"action": "publicized"})]
)
async def test_a_webhook_that_says_a_repository_is_public_withdraws_its_runner(serve, event, keys):
    serve.configure(ON_DEMAND + "warm = 1", github={"scope": "acme/api"})
    await serve.start()
    await until(lambda: serve.listening)
    # GitHub no longer describes the repository, so only the webhook can tell.
    serve.github.fail("GET", r"/(repos/acme/api|repositories/\d+)$", 502, times=1000)
    (repository := serve.github.repositories["acme/api"]).public = True
    body = json.dumps({"repository": documents.repository(serve.github.url, repository), **keys})
    signature = hmac.new(SECRET.encode(), body.encode(), "sha256").hexdigest()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": event,
        "X-Hub-Signature-256": f"sha256={signature}",
    }
    async with aiohttp.request("POST", f"{serve.url}/webhook", data=body, headers=headers) as reply:
        assert await reply.json() == {"stored": True}
    await until(lambda: not serve.github.runners)
    assert "acme/api is public" in (await serve.get("/api/v1/status"))["problems"][0]
