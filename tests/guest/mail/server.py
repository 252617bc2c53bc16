"""An agent's mailbox for one machine, and a web server for downloads, both on loopback."""

import json
import threading
from contextlib import suppress
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from hostler.guest.protocol import Orders, Report

TOKEN = "mailbox-token-3f9a"


class Server(ThreadingHTTPServer):
    """Answers with `answer(request)`: a status, a body and perhaps headers, or None to hang up."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        with suppress(ConnectionError):
            if answer := self.server.answer(self):
                status, body, *headers = answer
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **dict(headers)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

    do_PUT = do_POST = do_CONNECT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class Mailbox:
    def __init__(self):
        self.bundle = b""
        self.reports = []
        self.away = False
        self._orders = None
        self._seq = 0
        self._changed = threading.Condition()
        self.server = Server(self._answer)
        self.url = f"{self.server.url}/machines/m1"

    def order(self, wait_s=100, *, extra=(), **fields):
        """Post the next orders, with `extra` fields laid over them, and return their `seq`."""
        with self._changed:
            self._seq += 1
            self._orders = asdict(Orders(self._seq, wait_s, **fields)) | dict(extra)
            self._changed.notify_all()
            return self._seq

    def go_away(self):
        """Hang up on everyone, and forget the orders, as an agent that restarts does."""
        with self._changed:
            self.away, self._orders = True, None
            self._changed.notify_all()

    def close(self):
        self.go_away()
        self.server.close()

    def _answer(self, request):
        address = urlsplit(request.path)
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        if self.away:
            return None
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, b""
        match request.command, address.path.removeprefix("/machines/m1"):
            case "GET", "/bundle":
                return 200, self.bundle
            case "GET", "/orders":
                query = parse_qs(address.query)
                return self._long_poll(int(query["after"][0]), float(query["wait"][0]))
            case "PUT", "/report" if len(body) <= 64_000:
                self.reports.append(Report(**json.loads(body)))
                return 204, b""
        return 400, b""

    def _long_poll(self, after, wait_s):
        def fresh():
            return self._orders and self._orders["seq"] > after

        if wait_s > 30:
            return 400, b""
        with self._changed:
            self._changed.wait_for(lambda: self.away or fresh(), wait_s)
            if self.away:
                return None
            return (200, json.dumps(self._orders).encode()) if fresh() else (204, b"")
