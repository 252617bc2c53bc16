"""A machine's processes: one session, and the strays that have left it.

A session's id is the pid of its first process. The kernel does not reuse that number while the
session has a member, but may as soon as it has none, and a reboot reuses them all. So the processes
under a remembered number are taken as the machine's only with a witness among them: one that was
seen there before, or one with the machine's random marker in its environment. Signals go through
psutil, which checks that a pid is still the process that it was.

A session's first process waits at a gate until the session is on record; if the agent dies before
that, it exits having done nothing. So no process runs that a later agent could not find.

Watching costs no scans. One member is awaited, and the table is read again only when it exits.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec
import psutil

from hostler.agent.drivers.port import State
from hostler.agent.files import write_private
from hostler.core.model.errors import Refused, Unavailable

MARKER = "HOSTLER_MACHINE"
GRACE_S = 3
KILL_TIMEOUT_S = 10
POLL_S = 0.05

# A machine sees only these variables of the agent's environment, and LC_*. The others may hold
# secrets.
INHERITED = frozenset(
    {"HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TZ", "USER", "XDG_RUNTIME_DIR"}
    | {"DEVELOPER_DIR", "SSL_CERT_DIR", "SSL_CERT_FILE"}
    | {"LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH"}  # our Python may not start without them
)


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a later agent needs to find a session again, as it is stored."""

    session_id: int
    started_at: float  # of its first process
    marker: str
    memory_mib: int = 0  # what it was promised, where its driver keeps count


class ProcessScanner:
    """Finds marked processes. That reads every environment, so overlapping calls share a scan."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._asked = 0
        self._answered = 0
        self._marked: Mapping[str, list[psutil.Process]] = {}

    async def marked(self, marker: str) -> list[psutil.Process]:
        """Return the processes with this marker, by a scan that began after the call."""
        self._asked += 1
        ticket = self._asked
        async with self._lock:
            if self._answered < ticket:
                asked = self._asked
                self._marked = await asyncio.to_thread(_scan_markers)
                self._answered = asked
            return self._marked.get(marker, [])


class Session:
    def __init__(self, record: Record) -> None:
        self.record = record
        self._witnesses: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            leader = psutil.Process(record.session_id)
            if leader.create_time() == record.started_at:
                self._witnesses.add(leader)

    def members(self) -> list[psutil.Process]:
        """Return the session's live processes, oldest first. This blocks."""
        # A scan misses a process that forks and exits meanwhile, so an empty scan is repeated.
        members = self._scan() or self._scan()
        # Reap only after the scan. Until it is reaped, a dead child keeps the session's id from
        # being reused.
        _reap(self._witnesses)
        self._witnesses = {process for process in self._witnesses if process.is_running()}
        return members

    async def emptied(self) -> None:
        while members := await asyncio.to_thread(self.members):
            await _exited(members[0])

    async def end(self, scanner: ProcessScanner) -> None:
        """Ask members and strays to stop, and kill those that remain."""
        for signum, limit_s in ((signal.SIGTERM, GRACE_S), (signal.SIGKILL, KILL_TIMEOUT_S)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit_s):
                    while processes := await self._everyone(scanner):
                        await asyncio.to_thread(_signal, processes, signum)
                        for process in processes:
                            await _exited(process)
                        _reap(processes)
                    return
        pids = ", ".join(str(process.pid) for process in await self._everyone(scanner))
        raise Unavailable(f"cannot kill process {pids}: end it as the user that it runs as")

    async def _everyone(self, scanner: ProcessScanner) -> list[psutil.Process]:
        """Return members and strays, oldest first.

        They are stopped in this order, because a runner fails its job if it sees a step die before
        it is told to stop.
        """
        strays = await scanner.marked(self.record.marker)
        members = await asyncio.to_thread(self.members)
        return list(dict.fromkeys([*members, *filter(_alive, strays)]))

    def _scan(self) -> list[psutil.Process]:
        found = []
        for pid in filter(self._contains, psutil.pids()):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._contains(pid):  # Check again, now that the pid is tied to one process.
                    found.append((process.create_time(), pid, process))
        processes = [process for *_, process in sorted(found)]
        if not (
            any(self._contains(known.pid) and known.is_running() for known in self._witnesses)
            or any(_marker_of(process) == self.record.marker for process in processes)
        ):
            return []
        self._witnesses = self._witnesses.union(processes)
        return list(filter(_alive, processes))

    def _contains(self, pid: int) -> bool:
        # A leader cannot leave its session, but macOS will not say so once it is a zombie.
        return self.record.session_id in (pid, _session_of(pid))


class SessionFile:
    """The record in a machine's folder, which is written before its session runs. This blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.session: Session | None = None

    def load(self) -> Session | None:
        """Return the session that this agent or an earlier one started."""
        if self.session is None:
            try:
                self.session = Session(msgspec.json.decode(self._path.read_bytes(), type=Record))
            except msgspec.ValidationError as error:
                folder = self._path.parent
                raise Refused(
                    f"the record of machine {folder.name} is damaged ({error}): "
                    f"end the machine, and remove {folder}"
                ) from None
            except (FileNotFoundError, msgspec.DecodeError):
                pass  # Only a power cut tears a record, and no process outlives one.
        return self.session

    def state(self) -> State:
        if not self._path.exists():
            return State.UNSTARTED
        session = self.load()
        return State.RUNNING if session and session.members() else State.ENDED

    def start(
        self,
        command: Sequence[str],
        *,
        cwd: Path,
        log: Path,
        env: Mapping[str, str] | None = None,
        pass_fds: Collection[int] = (),
        memory_mib: int = 0,
    ) -> None:
        """Start a session. Its command must first read a line (the gate), or else exit."""
        marker = secrets.token_hex(16)
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                cwd=cwd,
                env={**inherited_environment(), **(env or {}), MARKER: marker},
                start_new_session=True,
            )
        # Keep Popen from reaping the child: its `Session` chooses when to do that.
        child.returncode = 0
        assert child.stdin
        with child.stdin as gate:
            started_at = psutil.Process(child.pid).create_time()
            self.session = Session(Record(child.pid, started_at, marker, memory_mib))
            write_private(self._path, msgspec.json.encode(self.session.record))
            gate.write(b"\n")


def inherited_environment() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if k in INHERITED or k.startswith("LC_")}


def _session_of(pid: int) -> int:
    """Return a process's session, or 0 for the kernel's own and for one that has gone."""
    try:
        return os.getsid(pid) if pid else 0
    except OSError:
        return 0


def _marker_of(process: psutil.Process) -> str:
    try:
        return process.environ().get(MARKER, "")
    except (psutil.Error, OSError):
        return ""


def _scan_markers() -> Mapping[str, list[psutil.Process]]:
    marked = defaultdict(list)
    for pid in filter(_session_of, psutil.pids()):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if marker := _marker_of(process):
                marked[marker].append(process)
    return marked


def _alive(process: psutil.Process) -> bool:
    try:
        # Linux calls a process a zombie once its first thread has exited.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def _signal(processes: Collection[psutil.Process], signum: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signum)


def _reap(processes: Collection[psutil.Process]) -> None:
    """Reap our dead children: a session's leader, and its orphans too where we are process 1."""
    for process in processes:
        if process.is_running():
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)


async def _exited(process: psutil.Process) -> None:
    """Wait for a process that need not be our child: on a pidfd, or else by looking at it."""
    if sys.platform == "linux":
        # An old kernel, a sandbox or a Python built without them may have no pidfds.
        with contextlib.suppress(OSError, AttributeError), contextlib.ExitStack() as stack:
            pidfd = os.pidfd_open(process.pid)
            stack.callback(os.close, pidfd)
            loop, readable = asyncio.get_running_loop(), asyncio.Event()
            loop.add_reader(pidfd, readable.set)
            stack.callback(loop.remove_reader, pidfd)
            if _alive(process):
                await readable.wait()
    while _alive(process):  # noqa: ASYNC110 (there is no event to wait for)
        await asyncio.sleep(POLL_S)
