"""A running VM, and the QEMU guest agent in it."""

import asyncio
import itertools
import os
import shutil
from contextlib import suppress

from tests.support.machines import sandbox_inside
from tests.support.machines.sandbox import Sandbox

_SYSTEMCTL = "[ -e /run/asked ] && echo running || { touch /run/asked; echo starting; exit 1; }"


class Guest:
    def __init__(self, folder, files):
        self.sandbox = Sandbox(folder)
        self.sandbox.add_program("systemctl", _SYSTEMCTL)
        for inside, source in files.items():
            shutil.copytree(source, self.sandbox.path(inside))
        self.boot_failures = [
            "QEMU guest agent is not running",
            "VM {vmid} qga command 'guest-exec' failed - client closed connection",
        ]
        self._pids = itertools.count(700)
        self._commands = {}

    def exec(self, argv, input_data):
        pid = next(self._pids)
        self._commands[pid] = asyncio.create_task(self._run(argv, input_data))
        return pid

    def exec_status(self, pid):
        """Return None for a pid that is unknown, as it is once its end has been read."""
        if pid not in self._commands:
            return None
        return self._commands.pop(pid).result() if self._commands[pid].done() else {"exited": 0}

    async def power_off(self):
        await self.sandbox.__aexit__()
        await asyncio.gather(*self._commands.values(), return_exceptions=True)

    async def _run(self, argv, input_data):
        """A command has exited only once everything that it started has let go of its output."""
        (out, out_end), (err, err_end), stdin = os.pipe(), os.pipe(), os.memfd_create("input")
        os.pwrite(stdin, input_data.encode(), 0)
        folder = os.open(self.sandbox.path("/run/sandbox"), os.O_PATH)
        streams, link = [stdin, out_end, err_end], None
        with suppress(OSError):
            address = f"/proc/self/fd/{folder}/control"
            link = sandbox_inside.request(address, argv, "/", self.sandbox.env, streams)
        for descriptor in (folder, *streams):
            os.close(descriptor)
        texts = await asyncio.gather(_read(out), _read(err))
        status = b""
        if link:
            with link, suppress(OSError):
                link.setblocking(False)
                status = await asyncio.get_running_loop().sock_recv(link, 16)
        data = {
            key: text for key, text in zip(("out-data", "err-data"), texts, strict=True) if text
        }
        return {"exited": 1, **({"exitcode": int(status)} if status else {"signal": 9}), **data}


async def _read(descriptor):
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb")
    )
    return (await reader.read()).decode("latin-1")
