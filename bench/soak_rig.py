"""What the soak runs, and the means to hurt it. It signals only processes that it gave rise to."""

import asyncio
import errno
import json
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import psutil

from hostler.agent.drivers.sessions import MARKER
from tests.support.agent import Agent
from tests.support.serve import Serve

PROBED = (sys.executable, "-m", "bench.soak_probed")


class Disk:
    """A small tmpfs in a mount namespace, which lasts as long as the process that holds it."""

    def __init__(self, holder_pid, folder):
        self.enter = ("nsenter", f"-t{holder_pid}", "-U", "-m", "--preserve-credentials", "-w")
        self._filler = Path(f"/proc/{holder_pid}/root{folder}/filler")

    @classmethod
    @asynccontextmanager
    async def mounted(cls, folder):
        folder.mkdir()
        script = 'mount -t tmpfs -o size=64m,mode=700 tmpfs "$0" && echo && read -r _'
        holder = await asyncio.create_subprocess_exec(
            "unshare", "-Urm", "sh", "-c", script, folder, stdin=PIPE, stdout=PIPE
        )
        try:
            if not await holder.stdout.readline():
                sys.exit("The soak needs Linux's user namespaces, for a disk that it can fill.")
            yield cls(holder.pid, folder)
        finally:
            holder.stdin.close()
            await holder.wait()

    @contextmanager
    def full(self):
        with self._filler.open("wb", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        try:
            yield
        finally:
            self._filler.unlink()


class ProbedServe(Serve):
    def __init__(self, folder, github, disk):
        super().__init__(folder, github)
        self.disk = disk

    def _spawn(self, *words, **options):
        command = (*self.disk.enter, *PROBED, *words, "--config", str(self.config))
        return asyncio.create_subprocess_exec(*command, env=self.env, **options)


class ProbedAgent(Agent):
    def machines(self):
        return sorted(self.folder.glob(".hostler/agent/process/machines/*"))

    def _spawn(self, *words, **options):
        command = (*PROBED, "agent", *words, "--config", str(self.config))
        return asyncio.create_subprocess_exec(*command, **options)


class Machine:
    """One of the agent's machines. Its processes are in its session and carry its random marker."""

    def __init__(self, folder):
        self._folder = folder
        self._record = json.loads((folder / "session.json").read_bytes())

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                in_session = os.getsid(process.pid) == self._record["session_id"]
                if in_session and process.environ().get(MARKER) == self._record["marker"]:
                    found.append(process)
        return found

    def guest_processes(self):
        """The watchdog and its child the guest, which are one program; or none, if not both."""
        ours = [each for each in self.processes() if "start.py" in " ".join(each.cmdline())]
        pairs = [(a, b) for a in ours for b in ours if b.ppid() == a.pid]
        return dict(zip(("watchdog", "guest"), pairs[0], strict=True)) if len(pairs) == 1 else {}

    def kill(self):
        """End every process at one instant, and return the name of the runner that it had."""
        frozen = set()
        while running := set(self.processes()) - frozen:
            for process in running:
                with suppress(psutil.Error):
                    process.suspend()
            frozen |= running
        settings = self._folder / "home/actions-runner/.runner"
        try:
            return json.loads(settings.read_bytes())["AgentName"]
        except (OSError, ValueError):
            return ""
        finally:
            kill(frozen)


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
