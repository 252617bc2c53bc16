"""A throwaway machine in bubblewrap, whose root user can change only one folder of ours.

    require_sandbox()
    sandbox = Sandbox(tmp_path / "machine")
    sandbox.add_program("docker", "echo 27.0")       # a shell script; its calls are recorded
    async with sandbox:
        result = await sandbox.run("useradd -m runner && runuser -u runner -- id")
        await sandbox.run_user_data(script)          # then see `output`, or `path("/var/log/x")`
        await sandbox.wait()                         # until it powers off
    assert ["poweroff"] in sandbox.calls

It has this machine's /usr and this Python's standard library, read-only, and accounts of its own.
It shares our network, so as to reach loopback. Names do not resolve, and Python (except under -S)
and curl refuse other addresses. That catches mistakes; it would not hold a hostile program.
"""

import asyncio
import functools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support import programs
from tests.support.machines import sandbox_inside

_PYTHON = Path(sys.executable).resolve()
_GUARD = Path(__file__).parents[1] / "guard"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_INSIDE = [str(_PYTHON), "-I", "-S", "/run/sandbox/inside.py"]
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")
_WRITABLE = ("/etc", "/home", "/opt", "/root", "/run", "/tmp", "/usr/local", "/var")
_FOLDERS = "/etc/sudoers.d /etc/skel /usr/local/bin /usr/local/sbin /var/log /var/mail /var/tmp"
_SHARED_ETC = "alternatives ld.so.cache login.defs os-release pam.d protocols security services ssl"
_FILES = {
    "/etc/passwd": "root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/usr/sbin/nologin\n",
    "/etc/shadow": "root:*:20000:0:99999:7:::\nnobody:*:20000:0:99999:7:::\n",
    "/etc/group": "root:x:0:\nmail:x:8:\nsudo:x:27:\nusers:x:100:\nnogroup:x:65534:\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
    "/etc/sudoers": f'Defaults secure_path="{_PATH}"\nroot ALL=(ALL:ALL) ALL\n'
    "@includedir /etc/sudoers.d\n",
    "/etc/environment": "",
    "/run/sandbox/calls": "",
    "/run/sandbox/absent": "",
}
_RECORD = """#!/bin/sh
printf '%s\\036' "$(printf '%s\\037' "${0##*/}" "$@")" >>/run/sandbox/calls
"""
_AS_ROOT = '[ "$(id -u)" = 0 ] || { echo "${0##*/}: Permission denied" >&2; exit 1; }\n'
_POWER_OFF = _AS_ROOT + "kill -USR2 1"
_STAND_INS = {
    "poweroff": _POWER_OFF,
    "shutdown": _POWER_OFF,
    "systemctl": f'case " $* " in *" poweroff "*) {_POWER_OFF};; esac',
    "halt": _AS_ROOT,
    "reboot": _AS_ROOT,
    "apt-get": _AS_ROOT,
    "dnf": _AS_ROOT,
    "sudo": f'exec {shlex.join(_INSIDE)} sudo "$@"',
    "curl": 'exec /run/sandbox/real/curl "$@" --proxy 127.0.0.1:9 --noproxy localhost,127.0.0.1',
    "wget": "exit 4",
}


def require_sandbox():
    programs.require("bwrap")
    if problem := _problem():
        programs.unavailable(f"bwrap cannot make a sandbox with real user ids: {problem}")


@functools.cache
def _problem():
    if os.geteuid() != 0:
        return "that takes root"
    command = [*_bwrap(), "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode and (result.stderr.strip() or "it failed")


def _bwrap():
    command = [shutil.which("bwrap"), "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    command += ["--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    return command + [word for name in _CAPABILITIES for word in ("--cap-add", f"CAP_{name}")]


class Sandbox:
    def __init__(self, folder, *, hostname="sandbox", env=None):
        self.folder, self.hostname = Path(folder).resolve(), hostname
        self.env = {
            "PATH": _PATH,  # and, as under cloud-init, no HOME
            "PYTHONPATH": "/run/sandbox/guard",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:9",
            **(env or {}),
        }
        self.user_data_status = None
        self._process = self._pid = None
        self._mounts = {}
        self._lay_out()

    def path(self, inside):
        """Where a path of the sandbox is on this machine."""
        return self.folder / str(inside).lstrip("/")

    def write(self, inside, content, mode=0o644):
        path = self.path(inside)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)

    def share(self, path, at=None):
        """Show a file or folder of this machine, read-only. Call it before the start."""
        self._mounts[str(at or path)] = str(path)

    def add_program(self, name, script=""):
        """Put a shell script on the PATH. Before the start, it covers /usr/bin/NAME too."""
        self.write(f"/usr/local/bin/{name}", f"{_RECORD}{script}\n", 0o755)
        self._cover(name, "/run/sandbox/forward")

    def remove_program(self, name):
        """Be an image that lacks it. Call it before the start."""
        self.path(f"/usr/local/bin/{name}").unlink(missing_ok=True)
        self._cover(name, "/run/sandbox/absent")

    @property
    def calls(self):
        """The arguments of each call of a stand-in, its name first."""
        records = self.path("/run/sandbox/calls").read_text().split("\x1e")[:-1]
        return [record.split("\x1f")[:-1] for record in records]

    @property
    def output(self):
        """What is in /var/log, where the user data's own output goes too."""
        logs = sorted(self.path("/var/log").glob("*.log"))
        return "".join(log.read_text(errors="replace") for log in logs)

    @property
    def running(self):
        return self._process is not None and self._process.returncode is None

    async def __aenter__(self):
        # Shielded: a start that was given up half way would leave processes that nobody awaits.
        starting = asyncio.ensure_future(self._start())
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:
            await starting
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        await self.wait()

    async def wait(self):
        """Return once it is off, and all its processes are gone."""
        await self._process.wait()

    async def shut_down(self):
        """Power off in good order. Its disk stays, and it can be entered again."""
        if self.running and self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGUSR1)
            await self.wait()

    async def run(self, script):
        """Run bash as root. `stdout` holds both streams; `returncode` is None if it powered off."""
        with tempfile.TemporaryFile("a+", dir=self.folder, errors="replace") as output:
            status = await self._execute(["/bin/bash", "-c", script], output)
            output.seek(0)
            return subprocess.CompletedProcess(script, status, output.read())

    async def run_user_data(self, data):
        script = "/var/lib/cloud/instance/scripts/part-001"
        self.write(script, data, 0o700)
        with self.path("/var/log/cloud-init-output.log").open("a") as output:
            self.user_data_status = await self._execute([script], output)
        return self.user_data_status

    def holds(self, sockets):
        """Whether one of its processes has any of these `client_sockets` open."""
        if not (self.running and self._pid):
            return False
        for process in _entries(Path(f"/proc/{self._pid}/root/proc")):
            for descriptor in _entries(process / "fd") if process.name.isdecimal() else ():
                with suppress(OSError):
                    if str(descriptor.readlink()) in sockets:
                        return True
        return False

    async def _execute(self, argv, output):
        """Return None if the power goes first, which may be before init has read the request."""
        # Through a descriptor, because a socket's path may have only 108 bytes.
        folder = os.open(self.path("/run/sandbox"), os.O_PATH)
        try:
            with Path(os.devnull).open() as nothing:
                streams = [nothing.fileno(), output.fileno(), output.fileno()]
                address = f"/proc/self/fd/{folder}/control"
                link = sandbox_inside.request(address, argv, "/", self.env, streams)
        except ConnectionError:
            return None
        finally:
            os.close(folder)
        with link:
            link.setblocking(False)
            try:
                status = await asyncio.get_running_loop().sock_recv(link, 16)
            except ConnectionResetError:
                return None
        return int(status) if status else None

    async def _start(self):
        if self._process:
            self._empty_run()
        with tempfile.TemporaryFile(dir=self.folder) as info:
            self._process = await asyncio.create_subprocess_exec(
                *_bwrap(),
                *("--hostname", self.hostname, "--info-fd", str(info.fileno())),
                *self._file_system(),
                *_INSIDE,
                "init",
                env={},
                pass_fds=[info.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
            if await self._process.stdout.readline() != b"ready\n":
                raise RuntimeError(f"bwrap exited with {await self._process.wait()}: see stderr")
            info.seek(0)
            self._pid = json.load(info)["child-pid"]

    def _empty_run(self):
        """A real /run is in memory, so a second boot finds only what init puts there."""
        self.path("/run/sandbox/control").unlink(missing_ok=True)
        for entry in self.path("/run").iterdir():
            if entry.name in ("sandbox", "systemd"):
                continue
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()

    def _file_system(self):
        args = ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
        args += ["--perms", "1777", "--tmpfs", "/dev/shm"]
        for path in map(Path, ("/bin", "/sbin", "/lib", "/lib64")):
            if path.is_symlink():
                args += ["--symlink", path.readlink(), path]
            else:
                args += ["--ro-bind-try", path, path]
        for path in ("/proc/sys", "/proc/sysrq-trigger"):  # root needs no capability for these
            args += ["--ro-bind-try", path, path]
        for path in _WRITABLE:
            args += ["--bind", self.path(path), path]
        for inside, source in sorted(self._mounts.items()):
            # Left to itself, bwrap makes the folders above a mount for root alone.
            for parent in reversed(Path(inside).parents[:-1]):
                args += ["--dir", parent]
            args += ["--ro-bind", source, inside]
        return [*args, "--remount-ro", "/", "--chdir", "/"]

    def _cover(self, name, cover):
        if real := _system_program(name):
            self.share(self.path(cover), real)

    def _lay_out(self):
        for name in (*_WRITABLE, *_FOLDERS.split()):
            self.path(name).mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)  # its user ids mean other people on this machine
        for name in ("/tmp", "/var/tmp"):
            self.path(name).chmod(0o1777)
        self.path("/var/run").symlink_to("../run")
        for name, content in _FILES.items():
            self.write(name, content)
        self.write("/etc/hosts", f"127.0.0.1 localhost {self.hostname}\n")
        self.path("/etc/sudoers").chmod(0o440)
        self.path("/run/sandbox/calls").chmod(0o666)
        for name in _SHARED_ETC.split():
            if Path("/etc", name).exists():
                self.share(f"/etc/{name}")
        self._add_python()
        self.write("/run/sandbox/forward", '#!/bin/sh\nexec "/usr/local/bin/${0##*/}" "$@"', 0o755)
        for name, script in _STAND_INS.items():
            self.add_program(name, script)
        for name in ("curl", "sudo"):
            if real := _system_program(name):
                self.share(real, f"/run/sandbox/real/{name}")

    def _add_python(self):
        self.share(sandbox_inside.__file__, _INSIDE[-1])
        self.share(_GUARD, self.env["PYTHONPATH"])
        if sys.base_prefix != "/usr":
            self.share(_PYTHON)
            self.share(Path(sys.base_prefix, "lib").resolve())
            # In place of the installed packages, so that it holds without PYTHONPATH too.
            packages = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
            self.share(_GUARD, Path(packages).resolve())
        for folder in Path("/etc").glob("python3.*"):  # where Debian's Python looks first
            self.share(_GUARD / "sitecustomize.py", folder / "sitecustomize.py")
        if not _system_program("python3"):
            self.path("/usr/local/bin/python3").symlink_to(_PYTHON)


def client_sockets(client_port, server_port):
    """The client's end of a loopback connection, as /proc names it."""
    ends = [f"{client_port:04X}", f"{server_port:04X}"]
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return {f"socket:[{row[9]}]" for row in rows if [row[1][-4:], row[2][-4:]] == ends}


def _system_program(name):
    path = shutil.which(name, path="/usr/sbin:/usr/bin:/sbin:/bin")
    return path and Path(path).resolve()


def _entries(folder):
    try:
        return list(folder.iterdir())
    except OSError:  # the process has just ended
        return []
