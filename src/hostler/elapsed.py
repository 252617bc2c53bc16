"""The host's count of passing seconds."""

import time

# Unlike `time.monotonic`, this goes on while the host is suspended. macOS has no CLOCK_BOOTTIME,
# and its CLOCK_MONOTONIC does the same.
_COUNTS_SUSPENDS = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def elapsed() -> float:
    return time.clock_gettime(_COUNTS_SUSPENDS)
