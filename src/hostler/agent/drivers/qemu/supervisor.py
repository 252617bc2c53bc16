"""A VM's first process, in its folder: python supervisor.py MONITOR_FD QEMU ARGUMENT...

It stays with QEMU, agent or no agent, to keep the end of its output and to say how it exited. It
starts nothing until a line on its input says that the agent has its session on record.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

CONSOLE = "console.log"
ERRORS = "qemu.log"
STATUS = "status"

MAX_BYTES = 256 << 10  # of each log
_READ_BYTES = 64 << 10
# Pause between reads, since a serial port writes a byte at a time and a guest may write without
# end.
_PAUSE_S = 0.02


def keep_end(source: int, path: Path) -> None:
    """Keep the end of a stream in a file. Read on if the disk is full, or the VM would stall."""
    kept = bytearray()
    while data := os.read(source, _READ_BYTES):
        kept += data
        with contextlib.suppress(OSError):
            if len(kept) > MAX_BYTES:
                del kept[: -MAX_BYTES // 2]
                draft = path.with_suffix(".draft")
                draft.write_bytes(kept)
                draft.replace(path)
            else:
                with path.open("ab") as file:
                    file.write(data)
        time.sleep(_PAUSE_S)


def main(monitor_fd: int, command: list[str]) -> None:
    if not sys.stdin.readline():
        return
    os.umask(0o077)
    pipe = subprocess.PIPE
    qemu = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, pass_fds=[monitor_fd]
    )
    os.close(monitor_fd)
    assert qemu.stdout
    assert qemu.stderr
    errors = threading.Thread(target=keep_end, args=(qemu.stderr.fileno(), Path(ERRORS)))
    errors.start()
    keep_end(qemu.stdout.fileno(), Path(CONSOLE))
    errors.join()
    Path(STATUS).write_text(str(qemu.wait()))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
