"""A runner started by hand, beside the stand-in for GitHub."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import aiohttp
import psutil

from hostler.demo.github import GitHub
from tests.support.github.proxy import GITHUB_URL, Proxy
from tests.support.runners import RUNNER
from tests.support.waiting import until

LISTENER = "bin/Runner.Listener"
AS_ROOT = {"RUNNER_ALLOW_RUNASROOT": "1"}
TRACED = {"ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "1"}


class Process:
    """One of the runner's programs, with only the given environment."""

    def __init__(self, command, env, output, **options):
        self._out, self._err = output.with_suffix(".out"), output.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                command, env=env, stdout=out, stderr=err, cwd="/", start_new_session=True, **options
            )

    @property
    def out(self):
        return self._out.read_text("utf-8")

    @property
    def err(self):
        return self._err.read_text("utf-8")

    async def exit(self, real_s=0):
        """Return its exit code. The real runner takes about `real_s` to get there."""
        await until(lambda: self.popen.poll() is not None, timeout=30 + 2 * RUNNER.scaled(real_s))
        return self.popen.returncode

    async def listening(self):
        await until(lambda: "Listening for Jobs" in self.out)
        return self

    def workers(self):
        children = psutil.Process(self.popen.pid).children()
        return [each for each in children if "Runner.Worker" in " ".join(each.cmdline())]


class Host:
    def __init__(self, gh, proxy, folder, tmpdir):
        self.gh, self.proxy, self.folder, self.tmpdir = gh, proxy, folder, Path(tmpdir)
        self.processes = []
        self.root = RUNNER.install(folder / "runner")
        self.ssl = True
        self.popen_options = {}

    def start(self, program, *arguments, **env):
        proxies = dict.fromkeys(("http_proxy", "https_proxy"), self.proxy.url)
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(self.tmpdir), **proxies, **env}
        command, output = [self.root / program, *arguments], self.folder / str(len(self.processes))
        self.processes.append(Process(command, env, output, **self.popen_options))
        return self.processes[-1]

    async def post(self, action, body=None):
        url = f"{self.gh.api_url}/orgs/acme/actions/runners/{action}"
        headers = {"Authorization": f"Bearer {self.gh.token}"}
        async with aiohttp.request("POST", url, json=body, headers=headers, ssl=self.ssl) as reply:
            return await reply.json()

    async def jit(self):
        wish = {"name": "r", "runner_group_id": 1, "labels": ["linux"]}
        return (await self.post("generate-jitconfig", wish))["encoded_jit_config"]

    async def listen(self, config=None, **env):
        config = config or await self.jit()
        return self.start(LISTENER, "run", ACTIONS_RUNNER_INPUT_JITCONFIG=config, **env)

    async def configure(self, *arguments, token=None, url=GITHUB_URL, **env):
        token = token or (await self.post("registration-token"))["token"]
        arguments = ("--unattended", "--url", f"{url}/acme", "--name", "r", *arguments)
        env = {"ACTIONS_RUNNER_INPUT_TOKEN": token, **AS_ROOT, **env}
        return await self.start("config.sh", *arguments, **env).exit()

    def queue(self, *steps):
        return self.gh.queue_job("acme/api", ["linux"], steps)

    async def blocked_job(self, *later_steps):
        """Return a job whose first step waits until its child ends, and that child."""
        job = self.queue("sh -c 'echo pid $$; exec sleep 600' || true", *later_steps)
        found = await until(lambda: re.search(r"pid (\d+)\n", job.log))
        return job, psutil.Process(int(found[1]))

    def diagnostics(self, program):
        return "".join(log.read_text() for log in sorted(self.root.glob(f"_diag/{program}_*.log")))


@contextlib.asynccontextmanager
async def hosted(folder, **options):
    async with GitHub(**options) as gh:
        gh.add_repository("acme/api")
        # The path of a socket in TMPDIR must be short.
        with Proxy(gh.port) as proxy, tempfile.TemporaryDirectory() as tmpdir:
            host = Host(gh, proxy, folder, tmpdir)
            try:
                yield host
            finally:
                for process in host.processes:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.popen.pid, signal.SIGKILL)
                    process.popen.wait()
                    print(process.out[-4000:], process.err[-4000:], sep="\n")
            assert proxy.refused == []


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
