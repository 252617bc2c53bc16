"""The guest's own AWS client, over scripted servers."""

import base64
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import trustme
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from hostler.guest.mail.aws import Aws, AwsError, sign
from tests.guest.clocks import VirtualClock
from tests.guest.mail.server import _Handler


@pytest.mark.parametrize(
    ("url", "service", "body"),
    [
        ("https://dynamodb.eu-west-1.amazonaws.com", "dynamodb", '{"a": "🦆"}'),
        ("https://ec2.eu-west-1.amazonaws.com/", "ec2", "Action=TerminateInstances"),
        ("http://127.0.0.1:4566/behind/gateway", "dynamodb", ""),
    ],
)
def test_signatures_equal_botocores(url, service, body):
    headers = {"Content-Type": "text/plain; charset=utf-8", "X-Amz-Target": "A.B"}
    request = AWSRequest("POST", url, dict(headers), body.encode())
    SigV4Auth(Credentials("ASIA1", "se/cret", "to+ken="), service, "eu-west-1").add_auth(request)
    now = datetime.fromisoformat(request.headers["X-Amz-Date"]).timestamp()
    keys = {"AccessKeyId": "ASIA1", "SecretAccessKey": "se/cret", "Token": "to+ken="}
    ours = sign(url, headers, body.encode(), keys, "eu-west-1", service, now)
    del ours["host"]
    assert ours == {name.lower(): value for name, value in request.headers.items()}


class Role:
    """A metadata service whose every answer has new keys, good for ten minutes."""

    def __init__(self):
        self.issued, self.token, self.status = 0, "first", 200

    def __call__(self, request):
        if self.status != 200:
            return self.status, b""
        if request.command == "PUT":
            return 200, self.token.encode()
        if request.headers["X-aws-ec2-metadata-token"] != self.token:
            return 401, b""
        if request.path.endswith("/"):
            return 200, b"runner"
        self.issued += 1
        expiry = f"{datetime.fromtimestamp(time.time() + 600, UTC):%FT%TZ}"
        keys = {"AccessKeyId": "ASIA", "SecretAccessKey": "s", "Token": f"token-{self.issued}"}
        return 200, json.dumps(keys | {"Expiration": expiry}).encode()


@pytest.fixture
def role():
    return Role()


@pytest.fixture
def client(serve, role, clock):
    def make(url, **more):
        fixed = {"region": "eu-west-1", "table": "t", "proxy": "", "ca_pem": ""}
        return Aws(fixed | {"metadata_url": serve(role).url, "dynamodb_url": url} | more, clock)

    return make


@pytest.fixture
def clock():
    return VirtualClock(time.time())


def echo(request):
    request.rfile.read(int(request.headers["Content-Length"]))
    return 200, json.dumps({name.lower(): v for name, v in request.headers.items()}).encode()


def test_credentials_are_kept_renewed_early_and_outlast_the_metadata(serve, client, role, clock):
    guest = client(serve(echo).url)

    def token_at(seconds):
        clock.now, clock.epoch = seconds, time.time() - seconds  # The servers keep real time.
        return guest.dynamodb("GetItem")["x-amz-security-token"]

    assert [token_at(0), token_at(200)] == ["token-1", "token-1"]
    role.token = "second"  # the session has run out too
    assert token_at(310) == "token-2"
    role.status = 503
    assert token_at(620) == "token-2"
    role.status = 200
    assert token_at(630) == "token-3"


def test_refused_credentials_are_replaced_and_the_answer_is_not_quoted(serve, client):
    def answer(request):
        refusal = {"__type": "com.amazon.coral.service#ExpiredTokenException", "message": "token-1"}
        reply = echo(request)
        return (400, json.dumps(refusal).encode()) if b"token-1" in reply[1] else reply

    guest = client(serve(answer).url)
    with pytest.raises(AwsError, match=r"^dynamodb answered 400 \(ExpiredTokenException\)$"):
        guest.dynamodb("GetItem")
    assert guest.dynamodb("GetItem")["x-amz-security-token"] == "token-2"


def test_an_instance_with_no_role_is_told_so(serve, client):
    metadata = serve(lambda request: (200, b"token") if request.command == "PUT" else (404, b""))
    with pytest.raises(AwsError, match="no role"):
        client("http://127.0.0.1:9", metadata_url=metadata.url).dynamodb("GetItem")


def test_a_wrong_clock_costs_one_call(serve, client, clock):
    def answer(request):
        reply, signed_at = echo(request), datetime.fromisoformat(request.headers["X-Amz-Date"])
        return reply if abs(signed_at.timestamp() - time.time()) < 300 else (400, b"")

    clock.epoch -= 7200
    guest = client(serve(answer).url)
    with pytest.raises(AwsError):
        guest.dynamodb("GetItem")
    assert guest.dynamodb("GetItem")


def test_a_connection_is_kept_and_one_that_was_dropped_is_replaced(serve, client, monkeypatch):
    monkeypatch.setattr(_Handler, "protocol_version", "HTTP/1.1")
    server = serve(echo)
    guest = client(server.url)
    guest.dynamodb("GetItem")
    guest.dynamodb("GetItem")
    server.requests[0].connection.shutdown(socket.SHUT_RDWR)
    guest.dynamodb("GetItem")
    first, second, third = (each.client_address for each in server.requests)
    assert first == second != third


def test_aws_is_reached_through_the_proxy_and_its_authority_but_the_metadata_is_not(serve, client):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    table = serve(echo, tls)

    def copy(source, target):
        with suppress(OSError):
            while piece := source.recv(1 << 16):
                target.sendall(piece)

    def tunnel(request):
        with socket.create_connection(table.server_address) as onward:
            request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(request.connection, onward), daemon=True).start()
            copy(onward, request.connection)

    proxy = serve(tunnel)
    address = proxy.url.replace("//", "//me:p%40ss@")
    with pytest.raises(AwsError, match="CERTIFICATE_VERIFY_FAILED"):
        client(table.url, proxy=address).dynamodb("GetItem")
    pem = authority.cert_pem.bytes().decode()
    seen = client(table.url, proxy=address, ca_pem=pem).dynamodb("GetItem")
    assert "proxy-authorization" not in seen
    assert {(each.path, each.headers["Proxy-Authorization"]) for each in proxy.requests} == {
        (table.url.removeprefix("https://"), f"Basic {base64.b64encode(b'me:p@ss').decode()}")
    }
