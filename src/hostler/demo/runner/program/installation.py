"""This copy of the runner: where it is, its version, and the stand-in's own settings."""

import json
import os
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

BIN = Path(__file__).resolve().parents[1]
ROOT = BIN.parent


def version() -> str:
    (program,) = json.loads((BIN / "Runner.Listener.deps.json").read_bytes())["libraries"]
    return str(program.partition("/")[2])


def platform() -> tuple[str, str]:
    host = os.uname()
    return (
        "macOS" if host.sysname == "Darwin" else "Linux",
        "ARM64" if host.machine in ("arm64", "aarch64") else "X64",
    )


def is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true")


def has_icu() -> bool:
    return bool(_settings["icu"])


def scaled(real_s: float) -> float:
    """Return how long the stand-in takes over what takes the real runner `real_s`."""
    return real_s * float(_settings["time_scale"])


def pause(real_s: float) -> None:
    time.sleep(scaled(real_s))


# They are read at once, because a test may remove the folder under a running listener.
_settings: Json = json.loads((BIN / "stand-in.json").read_bytes())
