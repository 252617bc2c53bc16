"""What both examples have in place of a hypervisor or a cloud: real guests, as child processes."""

import asyncio
import dataclasses
import os
import shutil
import signal
import sys
from contextlib import suppress


class Children:
    def __init__(self, folder, shell="bash"):
        self.all = {}
        self._folder = folder
        self._shell = shell

    def localise(self, settings):
        home = self._folder / settings.instance_id
        return dataclasses.replace(
            settings,
            home=str(home),
            runner_dir=str(home / "runner"),
            log_file=str(home / "log"),
            python=sys.executable,
        )

    async def start(self, name, image, user_data):
        home = self._folder / name
        shutil.copytree(image, home / "runner", symlinks=True)
        (home / "user-data.sh").write_text(user_data)
        self.all[name] = await asyncio.create_subprocess_exec(
            self._shell, home / "user-data.sh", start_new_session=True
        )

    async def wait(self, name):
        if child := self.all.get(name):
            await child.wait()

    async def end(self, name):
        if (child := self.all.get(name)) and child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()
        self.all.pop(name, None)
        shutil.rmtree(self._folder / name, ignore_errors=True)
