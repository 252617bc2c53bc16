import json
import math
import os
import time

import pytest

from hostler.config import load
from hostler.demo.github import GitHub
from hostler.doctor import examine
from tests.support.serve import free_port

POOL = '[[pools]]\nname = "linux"\nlabels = ["self-hosted", "linux"]\n'
SECRET = "webhook-secret-77ab"


class Findings(list):
    def of(self, check, outcome, subject=None):
        """The message of the one such line, which must have this outcome."""
        (found,) = (f for f in self if f.check == check and subject in (None, f.subject))
        assert found.outcome == outcome, found
        return found.message

    def having(self, *outcomes):
        return [each.check for each in self if each.outcome in outcomes]


class Deployment:
    """A coordinator's file, beside the stand-in for GitHub with the private acme/api."""

    Findings = Findings
    secret = SECRET

    def __init__(self, folder, github):
        self.folder = folder
        self.github = github
        self.path = folder / "hostler.toml"
        self.port = free_port()
        self.hook_url = f"http://127.0.0.1:{self.port}/webhook"
        self.keys = {"url": github.url, "scope": "acme", "token": github.token}
        github.add_repository("acme/api")

    def use_app(self, accounts=None):
        app = self.github.add_app(accounts)
        del self.keys["token"]
        self.keys |= {"app_id": app.id, "private_key": app.private_key}
        return app

    def add_webhook(self, owner="acme"):
        self.keys["webhook_secret"] = SECRET
        hook = self.github.add_webhook(self.hook_url, SECRET, owner=owner)
        hook.drop = lambda _: True
        return hook

    def deliver(self, hook, *statuses):
        for status in statuses:
            hook.record(hook.build(self.github.queue_job("acme/api", ["other"])), status)

    def write(self, rest=""):
        """`rest` goes on from the pool's table."""
        keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.keys.items())
        server = f'[server]\nlisten = "127.0.0.1:{self.port}"\n'
        self.path.write_text(f"{server}[github]\n{keys}{POOL}{rest}")
        return load(self.path, os.environ)

    async def examine(self, rest="", status=lambda: None, clock=time.time, limit_s=math.inf):
        """Only the test's own timeout limits a check, for a busy host can use up doctor's."""
        findings = Findings(await examine(self.write(rest), status, clock, limit_s))
        assert not [each for each in findings if "as a bug" in each.message]
        return findings


@pytest.fixture
async def deployment(tmp_path):
    async with GitHub() as github:
        yield Deployment(tmp_path, github)
