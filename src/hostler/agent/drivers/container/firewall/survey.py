"""Print the addresses of this network namespace as JSON, each with its prefix's length.

It runs in a machine's image, so it is standard-library Python 3.9.
"""

import json
import socket
import struct
import sys
from collections.abc import Iterator

_NEWADDR, _GETADDR, _DUMP_REQUEST = 20, 22, 0x301
_ADDRESS, _LOCAL = 1, 2


def addresses() -> Iterator[str]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.settimeout(10)
        kernel.send(struct.pack("=IHHII8x", 24, _GETADDR, _DUMP_REQUEST, 1, 0))
        while data := kernel.recv(1 << 16):
            while data:
                size, kind = struct.unpack_from("=IH", data)
                if kind != _NEWADDR:
                    return
                family, bits, rest, found = data[16], data[17], data[24:size], {}
                while rest:
                    length, name = struct.unpack_from("=HH", rest)
                    found[name], rest = rest[4:length], rest[(length + 3) & ~3 :]
                if family in (socket.AF_INET, socket.AF_INET6):
                    # On a point-to-point link, `_ADDRESS` is the other end's.
                    yield f"{socket.inet_ntop(family, found.get(_LOCAL) or found[_ADDRESS])}/{bits}"
                data = data[(size + 3) & ~3 :]


if __name__ == "__main__":
    sys.stdout.write(json.dumps(list(addresses())))
