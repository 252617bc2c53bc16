"""ministack, as DynamoDB: the one emulator whose conditional writes hold under races."""

import http.client
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.serve import free_port
from tests.support.waiting import until_sync


@contextmanager
def ministack(folder):
    """Give its address."""
    port = free_port()
    env = os.environ | {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "LOG_LEVEL": "WARNING",
        "TMPDIR": str(folder),
        # At start it removes containers that look like its own, so it must find no engine.
        "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
    }
    program = Path(sys.executable).with_name("ministack")
    with (folder / "ministack.log").open("w") as log:
        process = subprocess.Popen([program], env=env, cwd=folder, stdout=log, stderr=log)
    try:
        until_sync(lambda: _answers(port) or process.poll() is not None, timeout=60)
        assert process.poll() is None, (folder / "ministack.log").read_text()
        _load_dynamodb(port)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _load_dynamodb(port):
    """It does so at the first call, which on a busy host would outlast our client's timeout."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("POST", "/", b"{}", {"X-Amz-Target": "DynamoDB_20120810.ListTables"})
        assert b"TableNames" in connection.getresponse().read()
