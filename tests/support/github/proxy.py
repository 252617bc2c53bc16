"""An HTTP proxy behind which the stand-in for GitHub has a host name, and no port of its own.

config.sh drops the port from GitHub's URL, so a runner can register by token in no other way. The
proxy also passes calls to loopback on, and refuses and records any other destination.
"""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from tests.support.machines import forwarder

GITHUB_HOST = "github.test"
GITHUB_URL = f"http://{GITHUB_HOST}"


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, github_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.github_port = github_port
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.passed = []  # Each is a request's method and target.
        self.refused = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()

    def loopback_port_of(self, address):
        if address.hostname == GITHUB_HOST:
            return self.github_port
        return address.port if address.hostname in ("127.0.0.1", "localhost") else None


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0  # What follows the head must stay in the socket, to be carried on from there.

    def handle(self):
        head = []
        while line := self.rfile.readline().rstrip():
            head.append(line)
        if head:
            with suppress(OSError):
                self._pass_on(*head[0].decode().split(), head[1:])

    def _pass_on(self, method, target, version, headers):
        address = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if not (port := self.server.loopback_port_of(address)):
            self.server.refused.append(f"{method} {target}")
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        self.server.passed.append(f"{method} {target}")
        with socket.create_connection(("127.0.0.1", port)) as far:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                # Each request gets a connection of its own, since the next may be for elsewhere.
                path = address._replace(scheme="", netloc="").geturl()
                kept = [line for line in headers if not line.lower().startswith(b"connection:")]
                lines = [f"{method} {path} {version}".encode(), *kept, b"Connection: close"]
                far.sendall(b"\r\n".join([*lines, b"", b""]))
            forwarder.join(self.connection, far)
