"""A host's surroundings, made of network namespaces that lead nowhere else.

The host is a namespace of the test's. A second one plays its neighbour, its LAN and the internet,
at addresses that are reserved for documentation. Every address in both answers on `PORTS`.
"""

import contextlib
import json
import re
import subprocess
import sys

from tests.support.programs import require, unavailable

PORTS = (53, 8080, 8081)
HOST, HOST_V6 = "198.51.100.1", "2001:db8:1::1"
NEIGHBOUR, NEIGHBOUR_V6 = "198.51.100.2", "2001:db8:1::2"
INTERNET, INTERNET_V6 = "203.0.113.9", "2001:db8:9::9"
LAN, PROXY, OPENED = "10.9.0.5", "10.9.0.6", "10.8.0.7"
HOST_INTERFACES = (f"{HOST}/24", f"{HOST_V6}/64")

# The kernel completes a connection to a listener whether or not that accepts it.
LISTEN = f"""
import socket, sys
kept = [socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=512)
        for port in {PORTS}]
print("listening", flush=True)
sys.stdin.read()
"""
# A refusal may be silence. So the wait for it begins only once a later connection has been made.
_PROBE = """
import json, select, socket, sys
def dial(host, port, device=b""):
    end = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device)
    end.setblocking(False)
    end.connect_ex((host, port))
    return end
def connected(end):
    try:
        return bool(end.getpeername())
    except OSError:
        return False
targets, sentinels = json.loads(sys.argv[1])
for host in sentinels:
    socket.create_connection((host, 8080), 60).close()
ends = [(name, dial(*to, device)) for name, to in targets.items() for device in (b"", b"eth0")]
for host in sentinels:
    socket.create_connection((host, 8080), 60).close()
waiting = [end for _, end in ends]
while waiting and (done := select.select([], waiting, [], 2)[1]):
    waiting = [end for end in waiting if end not in done]
print("reached", json.dumps(sorted({name for name, end in ends if connected(end)})))
"""


def probe(targets, sentinels=(INTERNET,)):
    """Return a script that tries each named (address, port) from inside a machine."""
    return f"python3 - '{json.dumps([targets, sentinels])}' <<'END'{_PROBE}END\n"


def reached(output):
    found = re.search(r"reached (\[.*?\])", output.replace("\n", ""))  # Podman breaks lines.
    assert found, output
    return set(json.loads(found[1]))


def _shell(pid, script):
    subprocess.run(["nsenter", f"--net=/proc/{pid}/ns/net", "sh", "-ec", script], check=True)


@contextlib.contextmanager
def _listening(*entry):
    command = [*entry, sys.executable, "-I", "-c", LISTEN]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        if not listener.stdout.readline():
            unavailable("network namespaces need root")
        yield listener.pid


@contextlib.contextmanager
def surrounding(pid=None):
    """Surround the namespace of a process of the test's, or a new one. Yield a process in it."""
    for program in ("ip", "nsenter", "unshare"):
        require(program)
    entry = ("nsenter", f"--net=/proc/{pid}/ns/net") if pid else ("unshare", "--net")
    with _listening(*entry) as host, _listening("unshare", "--net") as far:
        _shell(host, f"ip link add uplink type veth peer name uplink netns {far}")
        for side, own, own_v6, other, other_v6 in (
            (host, HOST, HOST_V6, NEIGHBOUR, NEIGHBOUR_V6),
            (far, NEIGHBOUR, NEIGHBOUR_V6, HOST, HOST_V6),
        ):
            _shell(
                side,
                f"""ip link set lo up; ip link set uplink up
                ip address add {own}/24 dev uplink; ip address add {own_v6}/64 dev uplink nodad
                ip route add default via {other}; ip -6 route add default via {other_v6}""",
            )
        beyond = (INTERNET, INTERNET_V6, LAN, PROXY, OPENED)
        _shell(far, "\n".join(f"ip address add {each} dev lo" for each in beyond))
        yield host
