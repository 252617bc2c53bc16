"""Webhooks at a steady pace, from a process that does nothing else: a job is queued, and cancelled.

For each it prints when it was due, and how many milliseconds later it had been answered: "inf"
if it was refused.
"""

import hmac
import http.client
import json
import math
import os
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

from hostler.demo.github import Actions, documents
from tests.support.serve import SECRET

EVERY_S = 0.1
MAX_OPEN = 20


def main(port, labels):
    github, tls = Actions(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # It is self-signed, on loopback.
    github.add_repository("acme/api")
    job = github.queue_job("acme/api", labels)
    connect = partial(http.client.HTTPSConnection, "127.0.0.1", port, context=tls)
    idle = [_once_listening(connect())]

    def send(due_at, body, headers):
        """On a connection of its own if need be, since GitHub does not wait for earlier ones."""
        connection = idle.pop() if idle else connect()
        try:
            connection.request("POST", "/webhook", body, headers)
            response = connection.getresponse()
            answered = response.status == 200
            response.read()
            idle.append(connection)
        except (OSError, http.client.HTTPException):
            answered = False
        took_ms = 1000 * (time.monotonic() - due_at) if answered else math.inf
        os.write(1, f"{due_at} {took_ms}\n".encode())

    senders = ThreadPoolExecutor(MAX_OPEN)
    began = time.monotonic()
    for number in count():
        job.id = job.run_id = 10**12 + number // 2
        action = "completed" if number % 2 else "queued"
        payload = documents.workflow_job("https://github.com", action, job, None)
        payload["workflow_job"] |= {
            "status": action,
            "conclusion": (number % 2 and "cancelled") or None,
        }
        body = json.dumps(payload).encode()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Delivery": str(number),
            "X-GitHub-Event": "workflow_job",
            "X-Hub-Signature-256": f"sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}",
        }
        due_at = began + number * EVERY_S
        time.sleep(max(0, due_at - time.monotonic()))
        senders.submit(send, due_at, body, headers)


def _once_listening(connection):
    for _ in range(6000):
        try:
            connection.connect()
        except ConnectionRefusedError:
            time.sleep(0.01)
        else:
            return connection
    sys.exit("`serve` did not listen within a minute.")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
