"""The worker's logs: live lines over a WebSocket, then an upload for each step and for the job.

As in the real worker (src/Runner.Common/JobServerQueue.cs), no failure here fails the job.
"""

import base64
import contextlib
import json
import os
import queue
import socket
import threading
from collections.abc import Callable

from ..installation import Json
from ..terminal import precise_time, trace_error
from . import web
from .run_service import Job

_RECEIVER = "twirp/results.services.receiver.Receiver/"


class Results:
    """One thread sends everything in order, so that a slow server does not hold a step up."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._lines: list[str] = []
        self._step_start = 0  # The index in `_lines` at which the present step's log begins.
        self._feed: socket.socket | None = None
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._tasks.put(self._open_feed)
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()

    def write(self, step_id: str, lines: list[str]) -> None:
        self._lines += (f"{precise_time()} {line}\n" for line in lines)
        self._tasks.put(
            lambda: self._show({"count": len(lines), "value": lines, "stepId": step_id})
        )

    def end_step(self, step_id: str) -> None:
        lines, self._step_start = self._lines[self._step_start :], len(self._lines)
        if lines:
            self._tasks.put(lambda: self._upload("Step", lines, {"step_backend_id": step_id}))

    def end_job(self) -> None:
        """Return once everything has been sent, or has failed to be."""
        self._tasks.put(lambda: self._upload("Job", self._lines, {}))
        self._tasks.put(None)
        self._sender.join()

    def _send_all(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except web.Failed as error:
                trace_error("JobServerQueue", error)

    def _upload(self, kind: str, lines: list[str], ids: Json) -> None:
        url = self._twirp(f"Get{kind}LogsSignedBlobURL", ids)["logs_url"]
        content = "".join(lines).encode("utf-8-sig")
        web.send("PUT", url, {"Content-Type": "text/plain"}, content)
        self._twirp(f"Create{kind}LogsMetadata", ids | {"line_count": len(lines)})

    def _twirp(self, method: str, body: Json) -> Json:
        job = self._job
        url = job.variable("system.github.results_endpoint") + _RECEIVER + method
        ids = {"workflow_run_backend_id": job.plan_id, "workflow_job_run_backend_id": job.id}
        return web.call("POST", url, job.authorization, ids | body)

    def _open_feed(self) -> None:
        headers = {
            "Authorization": self._job.authorization,
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        connection, response = web.begin(
            "GET", self._job.connection["data"]["FeedStreamUrl"], headers
        )
        self._feed = connection.sock if response.status == 101 else None

    def _show(self, lines: Json) -> None:
        if self._feed:
            with contextlib.suppress(OSError):
                self._feed.sendall(_text_frame(json.dumps(lines).encode()))


def _text_frame(payload: bytes) -> bytes:
    """See RFC 6455, section 5.2. A mask of zeros leaves the payload as it is."""
    size = len(payload)
    if size < 126:
        length = bytes([0x80 | size])
    else:
        length = b"\xfe" + size.to_bytes(2) if size < 1 << 16 else b"\xff" + size.to_bytes(8)
    return b"\x81" + length + bytes(4) + payload
