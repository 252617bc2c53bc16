import time
from contextlib import AsyncExitStack

import pytest

from hostler.core.model.scope import Scope
from hostler.core.model.secret import Secret
from hostler.core.model.settings import AppAuth, GitHubSettings, Network, TokenAuth
from hostler.demo.github import GitHub
from hostler.github import connect


class SteppedClock:
    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    """Shared by the stand-in and the client. It moves only when a test moves it."""
    return SteppedClock()


@pytest.fixture
async def github(clock):
    """The stand-in, with the private repository acme/api in the enterprise big."""
    async with GitHub(clock=clock) as stand_in:
        stand_in.add_repository("acme/api", enterprise="big")
        yield stand_in


@pytest.fixture
async def log_in(github, clock):
    """Connect to the stand-in: with its personal token, as one of its Apps, or with `auth`."""

    async def log_in(app=None, *, auth=None, scopes=("acme",), skew_s=0):
        if app:
            auth = AppAuth(str(app.id), Secret(app.private_key))
        settings = GitHubSettings(
            url=github.url,
            auth=auth or TokenAuth(Secret(github.token)),
            scopes=tuple(map(Scope, scopes)),
        )
        return await stack.enter_async_context(
            connect(settings, Network(), lambda: clock() + skew_s)
        )

    async with AsyncExitStack() as stack:
        yield log_in


@pytest.fixture
async def api(log_in):
    return await log_in()


@pytest.fixture
def calls(github):
    """Take the calls made since last asked, each as "METHOD last-path-segment STATUS"."""
    taken = 0

    def take():
        nonlocal taken
        new, taken = github.requests[taken:], len(github.requests)
        return [f"{call.method} {call.path.rpartition('/')[2]} {call.status}" for call in new]

    return take
