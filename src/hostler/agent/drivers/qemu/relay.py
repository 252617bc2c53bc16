"""Carry one of a guest's connections to its mailbox: python relay.py PORT.

QEMU starts this for each connection, with the guest's socket as its input. Each machine's folder
has a copy, which an upgrade of the agent cannot take from under a running VM.
"""

import contextlib
import fcntl
import os
import select
import socket
import sys

MAX_AT_ONCE = 16  # Relays for one VM are limited, since each is a process on the host.
IDLE_S = 120  # far longer than a mailbox holds a request
_SLOTS = "relays.lock"


def take_slot() -> bool:
    """Take a relay slot, by locking one byte of a file until this process ends."""
    slots = os.open(_SLOTS, os.O_RDWR | os.O_CREAT, 0o600)
    for slot in range(MAX_AT_ONCE):
        with contextlib.suppress(OSError):
            fcntl.lockf(slots, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
            return True
    return False


def carry(guest: socket.socket, mailbox: socket.socket) -> None:
    """Copy bytes both ways, until the mailbox has finished sending."""
    sinks = {guest: mailbox, mailbox: guest}
    while mailbox in sinks and (ready := select.select(list(sinks), [], [], IDLE_S)[0]):
        for source in ready:
            if data := source.recv(64 << 10):
                sinks[source].sendall(data)
            else:
                sinks.pop(source).shutdown(socket.SHUT_WR)


def main(port: int) -> None:
    # A traceback would go to the guest. A closed connection tells it to try again.
    with contextlib.suppress(OSError), socket.socket(fileno=0) as guest, socket.socket() as mailbox:
        if take_slot():
            for end in (guest, mailbox):
                end.settimeout(IDLE_S)
            mailbox.connect(("127.0.0.1", port))
            carry(guest, mailbox)


if __name__ == "__main__":
    main(int(sys.argv[1]))
