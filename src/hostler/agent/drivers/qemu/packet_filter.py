"""Run QEMU behind a firewall: python packet_filter.py RULES_FILE QEMU ARGUMENT...

QEMU's user networking makes the guest's connections from the host itself, and cannot be told which
to refuse. So QEMU hands every frame that the guest sends to a child of this program, which hands
back those that the rules allow. That needs no privileges and no help from the host's system, and
nothing in the guest can alter it. If the child dies, QEMU discards the guest's frames.
"""

import contextlib
import functools
import ipaddress
import json
import os
import select
import socket
import sys
from pathlib import Path

MAX_WAITING_BYTES = 4 << 20  # Beyond this, frames are dropped, as on a congested link.
MAX_VERDICTS = 4096

_ARP, _IPV4, _IPV6 = b"\x08\x06", b"\x08\x00", b"\x86\xdd"
_ETHERNET = 14
_TCP, _UDP, _ICMPV6 = 6, 17, 58
_NEIGHBOUR_DISCOVERY = (b"\x85", b"\x87", b"\x88")  # QEMU answers these itself.
_ACK = 0x10


class Filter:
    def __init__(self, rules: list[tuple[bool, str, int, int]], *, replies: bool) -> None:
        """With `replies`, the guest may answer connections that a `hostfwd` brings to it."""
        self._rules = [(each[0], ipaddress.ip_network(each[1]), each[2], each[3]) for each in rules]
        self._replies = replies
        self._allows = functools.lru_cache(MAX_VERDICTS)(self._judge)

    def passes(self, frame: bytes) -> bool:
        kind, packet = frame[12:_ETHERNET], frame[_ETHERNET : _ETHERNET + 80]
        if kind == _IPV4 and len(packet) >= 20 and packet[0] & 0xF >= 5:
            address, protocol, rest = packet[16:20], packet[9], packet[(packet[0] & 0xF) * 4 :]
            # A later fragment could overwrite a port, so no fragment counts as having one.
            if packet[6] & 0x3F or packet[7]:
                rest = b""
        elif kind == _IPV6 and len(packet) >= 40:
            address, protocol, rest = packet[24:40], packet[6], packet[40:]
            if protocol == _ICMPV6 and rest[:1] in _NEIGHBOUR_DISCOVERY:
                return True
        else:
            return kind == _ARP
        # QEMU opens a connection only for a segment that acknowledges nothing.
        if self._replies and protocol == _TCP and len(rest) >= 20 and rest[13] & _ACK:
            return True
        return self._allows(address, protocol, rest[2:4] if len(rest) >= 4 else b"")

    def _judge(self, packed: bytes, protocol: int, packed_port: bytes) -> bool:
        address, port = ipaddress.ip_address(packed), int.from_bytes(packed_port)
        for allow, network, its_protocol, its_port in self._rules:
            if address in network and its_protocol in (0, protocol) and its_port in (0, port):
                return allow
        return True


def carry(source: socket.socket, sink: socket.socket, rules: Filter) -> None:
    """Pass frames, each after its length, until QEMU ends.

    QEMU stands still while it writes to us, so this never waits to write to QEMU.
    """
    sink.setblocking(False)
    unread, waiting = b"", bytearray()
    while True:
        if select.select([source], [sink] if waiting else [], [])[0]:
            if not (data := source.recv(1 << 18)):
                return
            unread, start = unread + data, 0
            while (end := start + 4 + int.from_bytes(unread[start : start + 4])) <= len(unread):
                if len(waiting) < MAX_WAITING_BYTES and rules.passes(unread[start + 4 : end]):
                    waiting += unread[start:end]
                start = end
            unread = unread[start:]
        if waiting:
            with contextlib.suppress(BlockingIOError):
                del waiting[: sink.send(waiting)]


def main(rules_file: str, command: list[str]) -> None:
    rules = Filter(**json.loads(Path(rules_file).read_text()))
    (source, sent), (sink, passed) = socket.socketpair(), socket.socketpair()
    if os.fork() == 0:
        # The agent and the supervisor learn of QEMU's end from its files, so hold none of them.
        for fd in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            if fd not in (2, source.fileno(), sink.fileno()):
                with contextlib.suppress(OSError):
                    os.close(fd)
        with contextlib.suppress(ConnectionError):
            carry(source, sink, rules)
        os._exit(0)
    # Frames from the guest meet a device's filters in the reverse of this order.
    for name, end, way in (("passed", passed, "indev"), ("sent", sent, "outdev")):
        end.set_inheritable(True)
        command += ["-chardev", f"socket,id={name},fd={end.fileno()}"]
        command += ["-object", f"filter-redirector,id={way},netdev=net,queue=rx,{way}={name}"]
    os.execv(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
