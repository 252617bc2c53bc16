"""Load a machine's rules into this network namespace's nftables: python3 load.py RULES RESOLVERS.

It runs in the machine's image, which need have neither `nft` nor `iptables`. So it is
standard-library Python 3.9, and speaks netlink itself. The numbers are from the kernel's
`linux/netfilter/nf_tables.h`.
"""

import contextlib
import errno
import ipaddress
import json
import os
import re
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

CANARY = "127.255.255.254/32"  # `gate.sh` waits until this is refused.
UNSUPPORTED = 3  # the exit code if this kernel will never take the rules

_LASTING = (errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT, errno.EOPNOTSUPP, errno.ENOENT, errno.EPERM)
_NETFILTER, _NFTABLES, _INET = 12, 10, 1
_BEGIN, _END, _NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 16, 17, 0xA00, 0xA03, 0xA06
_REQUEST, _ACK, _CREATE, _APPEND = 1, 4, 0x400, 0x800
_FORWARD, _OUTPUT = 2, 3
_DROP, _ACCEPT, _JUMP = 0, 1, -3
_OUT_DEVICE, _FAMILY, _PROTOCOL = 5, 15, 16
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_NEIGHBOUR_DISCOVERY = (133, 135, 136)  # Only the kernel sends these: a job has no raw sockets.
_TABLE = b"hostler\0"


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", len(value) + 4, kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *parts: bytes) -> bytes:
    return attribute(kind | 0x8000, b"".join(parts))


def number(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack("!i", value))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def expression(name: str, *parts: bytes) -> bytes:
    return nested(1, text(1, name), nested(2, *parts))


def equals(value: bytes) -> bytes:
    return expression("cmp", number(1, 1), number(2, 0), nested(3, attribute(1, value)))


def meta_is(key: int, value: bytes) -> bytes:
    return expression("meta", number(1, 1), number(2, key)) + equals(value)


def field(header: int, offset: int, size: int) -> bytes:
    place = number(2, header), number(3, offset), number(4, size)
    return expression("payload", number(1, 1), *place)


def bound_for(network: str, protocol: int = 0, port: int = 0) -> bytes:
    subnet = ipaddress.ip_network(network)
    family, offset = (socket.AF_INET, 16) if subnet.version == 4 else (socket.AF_INET6, 24)
    mask = subnet.netmask.packed
    operands = nested(4, attribute(1, mask)), nested(5, attribute(1, bytes(len(mask))))
    match = meta_is(_FAMILY, bytes([family])) + field(_NETWORK_HEADER, offset, len(mask))
    match += expression("bitwise", number(1, 1), number(2, 1), number(3, len(mask)), *operands)
    match += equals(subnet.network_address.packed)
    if protocol:
        match += meta_is(_PROTOCOL, bytes([protocol]))
    if port:
        match += field(_TRANSPORT_HEADER, 2, 2) + equals(struct.pack("!H", port))
    return match


def verdict(code: int, chain: str = "") -> bytes:
    target = nested(2, number(1, code), text(2, chain) if chain else b"")
    return expression("immediate", number(1, 0), nested(2, target))


def name_servers(resolv_conf: str) -> Iterator[str]:
    """Docker's own resolver names the servers behind it in a comment, which counts too."""
    for line in re.findall(r"^(?:nameserver|# ExtServers:)(.*)", resolv_conf, re.MULTILINE):
        for word in re.findall(r"[\w:.]+", line):
            with contextlib.suppress(ValueError):
                yield str(ipaddress.ip_network(word))


def chain_rules(rules: str, resolv_conf: str) -> Iterator[tuple[str, bytes]]:
    accept, refuse = verdict(_ACCEPT), verdict(_JUMP, "refuse")
    # A reset fails a connection at once, where silence would leave a job to its timeout.
    reset = expression("reject", number(1, 1))
    yield "refuse", meta_is(_PROTOCOL, bytes([socket.IPPROTO_TCP])) + reset
    yield "refuse", verdict(_DROP)
    for kind in _NEIGHBOUR_DISCOVERY:
        icmp = meta_is(_PROTOCOL, bytes([socket.IPPROTO_ICMPV6])) + field(_TRANSPORT_HEADER, 0, 1)
        yield "leaving", icmp + equals(bytes([kind])) + accept
    for server in set(name_servers(resolv_conf)):
        for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
            yield "leaving", bound_for(server, protocol, 53) + accept
    for allow, *destination in json.loads(rules):
        yield "leaving", bound_for(*destination) + (accept if allow else refuse)
    yield "output", bound_for(CANARY, socket.IPPROTO_UDP, 9) + verdict(_DROP)
    # Devices that come later are the bridges of the machine's own Docker, and lead nowhere else.
    for index, name in socket.if_nameindex():
        for chain in ("output", "forward") if name != "lo" else ():
            yield chain, meta_is(_OUT_DEVICE, struct.pack("=I", index)) + verdict(_JUMP, "leaving")


def changes(rules: str, resolv_conf: str) -> Iterator[tuple[int, bytes]]:
    table = attribute(1, _TABLE)
    yield _NEW_TABLE, table
    for name in ("refuse", "leaving"):
        yield _NEW_CHAIN, table + text(3, name)
    for name, hook in (("output", _OUTPUT), ("forward", _FORWARD)):
        place = nested(4, number(1, hook), number(2, 0))
        yield _NEW_CHAIN, table + text(3, name) + place + text(7, "filter")
    for chain, expressions in chain_rules(rules, resolv_conf):
        yield _NEW_RULE, table + text(2, chain) + nested(4, expressions)


def message(kind: int, flags: int, body: bytes = b"") -> bytes:
    header = struct.pack("=IHHII", 20 + len(body), kind, _REQUEST | flags, 0, 0)
    return header + struct.pack("!BBH", _INET, 0, _NFTABLES) + body


def commit(batch: list[tuple[int, bytes]]) -> None:
    """Make all the changes or none. Errors come first, and only the last change is acknowledged."""
    messages = [message(kind, _CREATE | _APPEND, body) for kind, body in batch[:-1]]
    messages.append(message(batch[-1][0], _CREATE | _APPEND | _ACK, batch[-1][1]))
    data = b"".join([message(_BEGIN, 0), *messages, message(_END, 0)])
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETFILTER) as kernel:
        kernel.settimeout(30)
        kernel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, max(len(data), 1 << 16))
        kernel.send(data)
        if code := -struct.unpack_from("=i", kernel.recv(1 << 16), 16)[0]:
            raise OSError(code, os.strerror(code))


def main(rules: str, host_resolvers: str) -> None:
    own = ""
    with contextlib.suppress(OSError):
        own = Path("/etc/resolv.conf").read_text(errors="replace")
    try:
        commit(list(changes(rules, f"{own}\n{host_resolvers}")))
    except OSError as error:
        sys.stderr.write(f"the kernel refused its nftables rules ({error})\n")
        sys.exit(UNSUPPORTED if error.errno in _LASTING else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
