"""Starting, finding and waiting for the machine's processes, on Linux and macOS.

A machine may share its host with others, so nothing is found by name alone: only among our
*family*, which is our descendants and, if the bootstrap led it, our process group.
"""

import fcntl
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Callable, NamedTuple, Optional

from hostler.guest.clock import Clock
from hostler.guest.logs import log
from hostler.guest.provisioning.account import Account

_PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    state: str  # "T" when frozen, "Z" when dead but not yet reaped
    command: str = ""
    started: int = 0  # on Linux, in ticks since boot: it tells apart two holders of one pid


class Command(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    output: Path  # a file to add to, which its user need not be able to open
    user: Optional[Account] = None


def adopt_orphans() -> None:
    """On Linux, keep descendants that outlive their parents. A fork does not inherit this."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:
            log("this Python has no ctypes, so processes that leave our group may outlive us")
        else:
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def spawn(command: Command) -> int:
    """Start a program in our process group, and return its pid."""
    user = command.user
    descriptor = os.open(command.output, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        child = subprocess.Popen(
            command.argv,
            env=command.env,
            cwd=command.folder,
            stdout=descriptor,
            stderr=descriptor,
            user=user.uid if user else None,
            group=user.gid if user else None,
            extra_groups=user.groups() if user else None,
        )
    finally:
        os.close(descriptor)
    child.returncode = 0  # `reap` collects the child, so Popen must not wait for it.
    return child.pid


def reap() -> dict[int, int]:
    """Collect every dead child, adopted ones too. Return exit codes by pid; -N means signal N."""
    codes = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            codes[child[0]] = os.waitstatus_to_exitcode(child[1])
    return codes


def send(pid: int, number: int) -> bool:
    """Signal one process, and say whether it is there for us to signal."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Family:
    """Our descendants and our group. Create it before forking, while our pid is the bootstrap's."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.group = os.getpid() if os.getpgrp() == os.getpid() else None

    def members(self) -> list[Process]:
        """Return the living members, apart from the caller."""
        table, me = list_all(), os.getpid()
        roots = [each.pid for each in table if each.pid == me or each.group == self.group]
        return [
            each._replace(command=each.command or read_proc(each.pid, "cmdline").replace("\0", " "))
            for each in with_descendants(roots, table)
            if each.pid != me and each.state != "Z"
        ]

    def kill(self, choose: Callable[[list[Process]], list[Process]], timeout_s: float = 3) -> bool:
        return kill_all(lambda: choose(self.members()), self._clock, timeout_s)


def kill_all(find: Callable[[], list[Process]], clock: Clock, timeout_s: float = 3) -> bool:
    """Kill what `find` returns until it is empty, since processes fork. Say if that succeeded."""
    give_up_at = clock.monotonic() + timeout_s
    while found := find():
        if clock.monotonic() > give_up_at:
            log(f"could not kill processes {[each.pid for each in found[:10]]}")
            return False
        for each in found:
            send(each.pid, signal.SIGKILL)
        clock.sleep(0.005)
    return True


def with_descendants(roots: Iterable[int], table: Sequence[Process]) -> list[Process]:
    children: dict[int, list[int]] = {}
    for each in table:
        children.setdefault(each.parent, []).append(each.pid)
    found, unvisited = set(), list(roots)
    while unvisited:
        pid = unvisited.pop()
        found.add(pid)
        unvisited += children.pop(pid, ())
    return [each for each in table if each.pid in found]


def list_all() -> list[Process]:
    return list_from_proc() if sys.platform == "linux" else list_from_ps()


def list_from_proc() -> list[Process]:
    """List every process, without its command: reading all of those would double the cost."""
    table = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        # The fields follow the program's name, which is in brackets and may hold anything.
        if fields := read_proc(int(name), "stat").rpartition(")")[2].split(None, 20):
            state, parent, group, started = fields[0], fields[1], fields[2], fields[19]
            table.append(Process(int(name), int(parent), int(group), state, "", int(started)))
    return table


def list_from_ps() -> list[Process]:
    columns = [f"-o{name}=" for name in ("pid", "ppid", "pgid", "state", "command")]
    with subprocess.Popen(["/bin/ps", "-A", "-ww", *columns], stdout=subprocess.PIPE) as ps:
        rows = [line.decode(errors="replace").split() for line in ps.communicate()[0].splitlines()]
    return [
        Process(int(pid), int(parent), int(group), state[0], " ".join(command))
        for pid, parent, group, state, *command in rows
        if int(pid) != ps.pid
    ]


def read_proc(pid: int, name: str) -> str:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(16 << 10).decode(errors="replace")
    except OSError:
        return ""


class Wakeup:
    """A self-pipe for the main thread to wait on. Exits, signals and other threads wake it."""

    def __init__(self) -> None:
        self.terminated = False
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        signal.set_wakeup_fd(self._write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A shell's background job ignores SIGINT and SIGQUIT, and our children would inherit
        # that. A handler is reset when they start.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, self._terminate)

    def _terminate(self, *_: object) -> None:
        self.terminated = True

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._write_end, b"\0")

    def wait(self, timeout_s: float, readable: Optional[int] = None) -> None:
        watched = [self._read_end] if readable is None else [self._read_end, readable]
        if self._read_end in select.select(watched, [], [], max(0, timeout_s))[0]:
            os.read(self._read_end, 4096)


def is_locked(path: Path) -> bool:
    """Whether some process holds an exclusive `flock` on this file, which need not exist."""
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
