"""The bundle's entry point: this process becomes the watchdog, and its child the guest."""

import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from hostler.guest.clock import SYSTEM_CLOCK, Clock
from hostler.guest.ending import end_machine
from hostler.guest.life import Life
from hostler.guest.machine import Machine
from hostler.guest.mail.mailbox import decode_orders, known_fields
from hostler.guest.processes import Family, adopt_orphans
from hostler.guest.protocol import Report
from hostler.guest.settings import Ec2, Profile, Settings
from hostler.guest.systemd import announce, resumed, settle
from hostler.guest.watchdog import Notes, Watchdog

_RESUMED_SEQ = 2**32  # This is above the seq of any report from before the standby's stop.


def main(profile_json: str, clock: Clock = SYSTEM_CLOCK) -> NoReturn:
    profile = Profile(**known_fields(Profile, json.loads(profile_json)))
    settings = _read_settings(Path(sys.argv[1]))
    systemd = settle(settings)
    family, watchdog_pid = Family(clock), os.getpid()

    # A fork before any thread exists costs far less than a second interpreter.
    adopt_orphans()
    from_guest, to_watchdog = os.pipe()
    guest_pid = os.fork()
    machine = Machine(settings, profile, family, clock)
    if resumed():
        machine.reporter.report = Report(_RESUMED_SEQ, resumed=True)
    if guest_pid:
        os.close(to_watchdog)
        Path(settings.home, "started").touch()  # `bootstrap.sh` now leaves the ending to us
        announce(systemd)
        Watchdog(machine, guest_pid, from_guest).run()
    else:
        os.close(from_guest)
        adopt_orphans()
        Life(machine, Notes(to_watchdog, machine)).run()

    # Whichever of the two is the last one left ends the machine.
    if os.getppid() != watchdog_pid and not machine.stopping:
        end_machine(machine, family)
    os._exit(0)


def _read_settings(path: Path) -> Settings:
    document = json.loads(path.read_bytes())
    if document["ec2"]:
        document["ec2"] = Ec2(**known_fields(Ec2, document["ec2"]))
    if document["first_orders"]:
        document["first_orders"] = decode_orders(document["first_orders"])
    return Settings(**known_fields(Settings, document))
