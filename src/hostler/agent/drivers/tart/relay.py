"""Carry connections from a macOS VM's loopback to its agent: python3 - ADDRESS PORT.

From macOS 15, a program in a user's session may reach the local network, and so the host, only once
somebody has clicked Allow. Root needs no consent and loopback is not the local network, so this
runs as root, inside the VM. It sees only TLS, whose certificate the guest has pinned.

It prints its own port, and carries on in the background. It is standard-library Python 3.9.
"""

import contextlib
import os
import select
import socket
import socketserver
import sys

IDLE_S = 120  # far longer than a mailbox holds a request


class Connection(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        # A closed connection tells the guest to try again.
        with contextlib.suppress(OSError), socket.socket() as agent:
            peers = {self.request: agent, agent: self.request}
            for end in peers:
                end.settimeout(IDLE_S)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            agent.connect((sys.argv[1], int(sys.argv[2])))
            while agent in peers and (ready := select.select(list(peers), [], [], IDLE_S)[0]):
                for end in ready:
                    if data := end.recv(64 << 10):
                        peers[end].sendall(data)
                    else:
                        peers.pop(end).shutdown(socket.SHUT_WR)


def main() -> None:
    # This server forks for each connection, and has at most 40 children at once.
    server = socketserver.ForkingTCPServer(("127.0.0.1", 0), Connection)
    os.write(1, b"%d\n" % server.server_address[1])
    if os.fork() == 0:
        os.setsid()
        # `tart exec` returns only once its streams have been closed.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        server.serve_forever()


if __name__ == "__main__":
    main()
