"""A `hostler` process that is forked with its imports done, which are most of a short one's cost.

It cannot show that a command imports all that it needs, so e2e/test_commands.py starts Python
afresh, as the benchmarks do.
"""

import asyncio
import functools
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path


@functools.cache
def _server():
    ours, theirs = socket.socketpair()
    program = Path(__file__).with_name("fork_server.py")
    with theirs:
        server = subprocess.Popen([sys.executable, "-P", program], stdin=theirs)
    server.returncode = 0  # disowned: it ends when we do
    return ours


async def fork(*words, env=os.environ, stdin=None, stdout=None, stderr=None, **_):
    """As `create_subprocess_exec`, but always in a new session."""
    pipes = {}
    with ExitStack() as theirs:

        def descriptor(number, given):
            if given != subprocess.PIPE:
                return given.fileno() if given else number
            pipes[number], end = socket.socketpair()
            return theirs.enter_context(end).fileno()

        wanted = enumerate((stdin, stdout, stderr, subprocess.PIPE))
        socket.send_fds(_server(), [b"+"], [descriptor(*each) for each in wanted])
    answers, request = await asyncio.open_unix_connection(sock=pipes.pop(3))
    asked = {"words": words, "env": dict(env), "cwd": str(Path.cwd())}
    request.write(json.dumps(asked).encode() + b"\n")
    return Forked(int(await answers.readline()), answers, request, pipes)


class Forked:
    """As much of asyncio's `Process` as the tests use."""

    def __init__(self, pid, answers, request, pipes):
        self.pid = pid
        self._pipes = pipes
        self._exit = asyncio.create_task(_read_to_end(answers, request))

    @property
    def returncode(self):
        return int(self._exit.result()) if self._exit.done() else None

    async def wait(self):
        return int(await asyncio.shield(self._exit))

    async def communicate(self, given=b""):
        if stdin := self._pipes.get(0):
            with stdin, suppress(ConnectionError):
                stdin.sendall(given)
        streams = [await asyncio.open_unix_connection(sock=self._pipes[n]) for n in (1, 2)]
        outputs = await asyncio.gather(*(_read_to_end(*stream) for stream in streams))
        await self.wait()
        return outputs

    def send_signal(self, number):
        assert self.returncode is None, "it has exited"
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


async def _read_to_end(reader, writer):
    try:
        return await reader.read()
    finally:
        writer.close()
