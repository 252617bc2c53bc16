"""Keeping Debian's and Ubuntu's background updates away from jobs.

They hold dpkg's lock when a job wants it, and restart Docker under its containers. They are turned
off by their settings and not by systemctl, whose reload would slow every boot.
"""

import signal
from contextlib import suppress
from pathlib import Path

from hostler.guest.logs import log
from hostler.guest.processes import is_locked, send
from hostler.guest.provisioning.system import System, write

_APT_SETTINGS = Path("/etc/apt/apt.conf.d")
_DAILY_LOCK = Path("/var/lib/apt/daily_lock")  # held for the whole run of either of apt's timers
_UPGRADERS_PID = Path("/run/unattended-upgrades.pid")


def stop_background_updates(system: System) -> None:
    if not _APT_SETTINGS.is_dir():
        return
    # In both folders, the last file wins.
    write(_APT_SETTINGS / "zz-hostler", 'APT::Periodic::Enable "0";\n')
    write(Path("/etc/needrestart/conf.d/zz-hostler.conf"), "$nrconf{restart} = 'l';\n")
    for _ in system.tries():
        if not is_locked(_DAILY_LOCK):
            return
        # On this signal the updater finishes its present package and stops. Killing it would leave
        # dpkg broken.
        with suppress(FileNotFoundError, ValueError):
            send(int(_UPGRADERS_PID.read_bytes()), signal.SIGTERM)
    log("a background update is still running, so a job may find dpkg locked")
