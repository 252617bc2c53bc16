"""Whether the runner in the user data is still worth taking. If not, the mailbox brings another."""

import os
import time
from pathlib import Path

from hostler.guest.protocol import Orders


def why_unusable(orders: Orders, age_s: float, needs_runner: str) -> str:
    """Return why the first orders cannot be used, or ""."""
    if orders.runner is None:
        return "they name no runner"
    if age_s > orders.wait_s:
        return f"they were good for {orders.wait_s:g} s, and are {age_s:.0f} s old"
    # The coordinator chose the download before any guest could tell it the platform.
    download = orders.runner.download
    if needs_runner and not (download and download.suits(needs_runner)):
        return f"they have no download for {needs_runner}"
    return ""


def age_of_init_s() -> float:
    """Return how long the machine has been up. A container's kernel has been up longer."""
    try:
        ticks = int(Path("/proc/1/stat").read_bytes().rpartition(b")")[2].split()[19])
    except OSError:
        return 0.0
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
