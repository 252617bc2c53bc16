"""As much of systemd as a guest in a sandbox relies on, written from its manual pages."""

import asyncio
import shlex
from configparser import ConfigParser

# As with Type=notify: it returns once the program has said that it is ready, or has exited.
_SYSTEMD_RUN = """exec python3 - "$@" <<'END'
import os, select, socket, subprocess, sys
link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
link.bind("/run/notify")
argv = sys.argv[1:]
while argv[0].startswith("--"):
    del argv[0]
env, quiet = {**os.environ, "NOTIFY_SOCKET": "/run/notify"}, subprocess.DEVNULL
unit = subprocess.Popen(argv, env=env, stdout=quiet, stderr=quiet, start_new_session=True)
while unit.poll() is None:
    if select.select([link], [], [], 0.05)[0]:
        sys.exit(link.recv(99) != b"READY=1")
sys.exit(1)
END"""


def install(sandbox):
    sandbox.path("/run/systemd/system").mkdir(parents=True)
    sandbox.add_program("systemd-run", _SYSTEMD_RUN)


def enabled(sandbox):
    """The files of the units that a boot would start, by name."""
    links = sandbox.path("/etc/systemd/system/multi-user.target.wants").glob("*.service")
    return {link.name: sandbox.path(link.readlink()) for link in links}


async def boot(sandbox):
    """Run each enabled unit as its file says. Return once they have all exited."""
    await asyncio.gather(*(_run(sandbox, path) for path in enabled(sandbox).values()))


async def _run(sandbox, path):
    file = ConfigParser(interpolation=None)
    file.read_string(path.read_text())
    unit, service = file["Unit"], file["Service"]
    condition = unit.get("ConditionPathExists", "/")
    if sandbox.path(condition.lstrip("!")).exists() == condition.startswith("!"):
        return

    async def execute(key):
        argv = shlex.join(shlex.split(service.get(key, "true")))  # no shell reads a unit's lines
        folder = shlex.quote(service.get("WorkingDirectory", "/"))
        return (await sandbox.run(f"cd {folder} && exec {argv}")).returncode

    status = await execute("ExecStartPre")
    if status == 0:
        status = await execute("ExecStart")
    if status is not None:  # else the power has gone
        await execute("ExecStopPost")
