"""The demo: the real coordinator, agent and guests, serving jobs from the stand-in for GitHub."""

import asyncio
import os
import secrets
import shlex
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from msgspec.structs import replace

from hostler import app
from hostler.config import load
from hostler.coordinator import Coordinator
from hostler.coordinator.operator.views import Views
from hostler.core.model.machines import Machine
from hostler.core.model.pools import Limits
from hostler.core.model.settings import Config
from hostler.demo.github import GitHub, Job
from hostler.demo.runner import archive, install

REPOSITORY = "acme/shop"
WIND_DOWN_S = 20

_CONFIG = """\
name = "demo"

[server]
listen = "127.0.0.1:{port}"

[github]
url = "{url}"
scope = "acme"
app_id = {app_id}
private_key_file = "app.pem"
webhook_secret = "{secret}"

[agent]
driver = "process"
process.expose_secrets = true
image = "runner"
slots = 12

[[runners]]
name = "fixed"
labels = ["self-hosted", "lint"]
count = 2

[[label_mappings]]
name = "on-demand"
labels = ["self-hosted", "build"]
max = 8
idle_timeout = "2s"
pre_runner_script = "echo preparing $INSTANCE_ID"

[[pools]]
name = "reused"
reuse = true
max = 1
"""

# Each job leaves a file, so that the demo can see for itself that the steps ran.
_STEPS = ("sleep {seconds}", 'echo "$RUNNER_NAME" > "$PROOF"')


@dataclass
class Demo:
    folder: Path
    github: GitHub
    views: Views
    jobs: list[Job] = field(default_factory=list)
    machines_used: set[str] = field(default_factory=set)

    @property
    def config_path(self) -> Path:
        return self.folder / "hostler.toml"

    async def queue(self, count: int) -> None:
        """Queue a burst for the on-demand pool, amid short jobs and whole runs for the others."""
        await until(lambda: sum(runner.online for runner in self.github.runners) >= 2, 20)
        for number in range(1, count + 1):
            label, seconds = ("lint", 1) if number % 3 == 0 else ("build", 2 + number % 2)
            name, labels, run_id = f"{label} {number}", ["self-hosted", label], 7000 + number
            if number % 5 == 1:
                name, labels, seconds = f"run {run_id}", [str(run_id)], 1
            proof = f"PROOF={shlex.quote(str(self.folder / 'proof' / name))}; "
            steps = [proof + step.format(seconds=seconds) for step in _STEPS]
            self.jobs.append(self.github.queue_job(REPOSITORY, labels, steps, name, run_id))
            await asyncio.sleep(0.25)

    def ran(self, job: Job) -> bool:
        proof = self.folder / "proof" / job.name
        wrote = proof.exists() and proof.read_text().strip() == job.runner_name
        return wrote and job.conclusion == "success"

    def jobs_on_reused_machines(self) -> int:
        """By GitHub's word: a reused machine's runners differ only after the dot."""
        machines = [job.runner_name.partition(".")[0] for job in self.jobs if job.runner_name]
        return len(machines) - len(set(machines))

    def machines_left(self) -> int:
        """Ask the host, not the coordinator: count the sessions still working in our folder."""
        sessions = set()
        for process in psutil.process_iter(["cmdline"]):
            if any(str(self.folder / ".hostler") in word for word in process.info["cmdline"] or ()):
                with suppress(OSError):
                    sessions.add(os.getsid(process.pid))
        return len(sessions)


@asynccontextmanager
async def running(folder: Path) -> AsyncIterator[Demo]:
    """Run everything in `folder`. On the way out, retire every machine, the fixed pool's too."""
    async with GitHub() as github, AsyncExitStack() as stack:
        config = _set_up(folder, github)
        stack.push_async_callback(_wind_down, config, github)
        coordinator = await stack.enter_async_context(_serving(config))
        demo = Demo(folder, github, coordinator.views)
        coordinator.watch(lambda record: _note(demo, record))
        yield demo


async def until(condition: Callable[[], object], timeout_s: float) -> None:
    """Return when the condition holds or the time is up. The summary says what is amiss."""
    for _ in range(round(timeout_s / 0.05)):
        if condition():
            return
        await asyncio.sleep(0.05)


def _note(demo: Demo, record: object) -> None:
    if isinstance(record, Machine):
        demo.machines_used.add(record.id)


def _set_up(folder: Path, github: GitHub) -> Config:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    github.add_repository(REPOSITORY)
    github_app, secret = github.add_app(), secrets.token_hex(16)
    github.add_webhook(f"http://127.0.0.1:{port}/webhook", secret, owner=github_app)
    github.offer_download(archive())
    install(folder / "runner")
    (folder / "proof").mkdir()
    (folder / "app.pem").write_text(github_app.private_key)
    path = folder / "hostler.toml"
    path.write_text(_CONFIG.format(port=port, url=github.url, app_id=github_app.id, secret=secret))
    return load(path, environ={})


@asynccontextmanager
async def _serving(config: Config) -> AsyncIterator[Coordinator]:
    async with (
        app.assemble(config) as replica,
        app.term(replica, config) as coordinator,
        asyncio.TaskGroup() as tasks,
    ):
        task = tasks.create_task(coordinator.run())
        yield coordinator
        task.cancel()


async def _wind_down(config: Config, github: GitHub) -> None:
    """Do as an operator would: cancel what is left, and restart with every size at zero."""
    for job in list(github.jobs.values()):
        github.cancel_job(job)
    no_idling = Limits(idle_timeout_s=0)
    pools = tuple(replace(pool, min=0, max=0, limits=no_idling) for pool in config.pools)
    async with _serving(replace(config, pools=pools)) as coordinator:
        await until(lambda: not coordinator.views.live_machines(), WIND_DOWN_S)
