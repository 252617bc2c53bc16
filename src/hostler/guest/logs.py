"""The guest's log, and the part of it that may leave the machine."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

WINDOW_BYTES = 64 << 10


def log(message: str) -> None:
    """Add a line to the log file, where `bootstrap.sh` sends our output, if the disk has room."""
    line = f"{time.strftime('%Y-%m-%d %H:%M:%SZ', time.gmtime())} hostler: {message}\n"
    with suppress(OSError):
        os.write(2, line.encode(errors="replace"))


def read_from(path: Path, offset: int, limit_bytes: int = WINDOW_BYTES) -> bytes:
    """Return a bounded piece of a file that a job may have removed or swapped for a pipe."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, limit_bytes, offset)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def last_lines(path: Path, limit_bytes: int = WINDOW_BYTES) -> str:
    """Return the end of a file, from the start of a line: half a secret could not be scrubbed."""
    try:
        offset = max(0, path.stat().st_size - limit_bytes)
    except OSError:
        return ""
    text = read_from(path, offset, limit_bytes).decode(errors="replace")
    return text.partition("\n")[2] if offset else text


def last_line(path: Path) -> str:
    return last_lines(path).strip().rpartition("\n")[2]


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
