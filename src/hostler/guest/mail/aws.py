"""AWS as an instance sees it: its metadata, its role's credentials, and calls signed with them.

This file also travels inside the user data, so it is short, and imports only what does too.
"""

import base64
import hashlib
import hmac
import http.client
import json
import re
import ssl
import threading
import time
from calendar import timegm
from collections.abc import Mapping
from contextlib import closing
from email.utils import parsedate
from typing import Any, Optional
from urllib.parse import unquote, urlsplit

from hostler.guest.clock import Clock

Text = Mapping[str, str]

_METADATA_S = 2
_ANSWER_S = 10
_MAX_ANSWER_BYTES = 1 << 20
_TOKEN_S = 21600
_TERMINATE_PAUSES_S = (0, 0.25, 1, 2)


class AwsError(OSError):
    """It never quotes an answer, for AWS repeats the request's token in some."""


def sign(
    url: str, headers: Text, body: bytes, keys: Text, region: str, service: str, now: float
) -> dict[str, str]:
    """Return the headers of a POST with no query, signed by Signature Version 4."""
    address, stamp = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    signed = {name.lower(): value for name, value in headers.items()}
    signed.update({"host": address.netloc, "x-amz-date": stamp})
    signed["x-amz-security-token"] = keys["Token"]
    names = ";".join(sorted(signed))
    lines = "".join(f"{name}:{signed[name]}\n" for name in sorted(signed))
    request = f"POST\n{address.path or '/'}\n\n{lines}\n{names}\n{hashlib.sha256(body).hexdigest()}"
    scope = f"{stamp[:8]}/{region}/{service}/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    digest = f"AWS4{keys['SecretAccessKey']}".encode()
    for part in (*scope.split("/"), text):
        digest = hmac.digest(digest, part.encode(), "sha256")
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys['AccessKeyId']}/{scope}, "
        f"SignedHeaders={names}, Signature={digest.hex()}"
    )
    return signed


class Metadata:
    """IMDSv2, through `http.client`, which knows nothing of proxies or redirects."""

    def __init__(self, url: str) -> None:
        self._address = urlsplit(url.rstrip("/"))
        self._token = ""

    def get(self, path: str) -> str:
        """Return an entry, or "" if there is none."""
        for _ in range(2):
            if not self._token:
                life = {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_S)}
                status, token = self._ask("PUT", "api/token", life)
                if status != 200:
                    break
                self._token = token
            proof = {"X-aws-ec2-metadata-token": self._token}
            status, text = self._ask("GET", f"meta-data/{path}", proof)
            if status in (200, 404):
                return text if status == 200 else ""
            if status != 401:
                break
            self._token = ""
        raise AwsError(f"the metadata service answered {status}")

    def _ask(self, method: str, path: str, headers: Text) -> tuple[int, str]:
        try:
            with closing(
                http.client.HTTPConnection(self._address.netloc, timeout=_METADATA_S)
            ) as c:
                c.request(method, f"{self._address.path}/latest/{path}", headers=headers)
                response = c.getresponse()
                return response.status, response.read(_MAX_ANSWER_BYTES).decode().strip()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise AwsError(f"the metadata service is away ({error})") from None


class Aws:
    """Takes the fields of `settings.Ec2`. Threads may share it. Calls raise `AwsError`."""

    def __init__(self, ec2: Text, clock: Clock) -> None:
        self.metadata = Metadata(ec2["metadata_url"])
        self._ec2 = ec2
        self._clock = clock
        self._skew_s = 0.0
        self._keys: Text = {}
        self._renew_at = 0.0
        self._lock = threading.Lock()
        self._local = threading.local()

    def now(self) -> float:
        """Return the time by AWS's clock, which refuses a signature that is minutes off."""
        return self._clock.unix_time() + self._skew_s

    def dynamodb(self, action: str, **request: Any) -> Any:
        headers = {
            "content-type": "application/x-amz-json-1.0",
            "x-amz-target": f"DynamoDB_20120810.{action}",
        }
        body = json.dumps({"TableName": self._ec2["table"], **request})
        try:
            return json.loads(self._call("dynamodb", headers, body))
        except ValueError:
            raise AwsError("dynamodb's answer is not JSON") from None

    def terminate(self, instance_id: str) -> Optional[AwsError]:
        """Try a few times, and return the last error if none worked."""
        headers = {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}
        body = f"Action=TerminateInstances&Version=2016-11-15&InstanceId.1={instance_id}"
        for pause_s in _TERMINATE_PAUSES_S:
            self._clock.sleep(pause_s)
            try:
                self._call("ec2", headers, body)
                return None
            except AwsError as error:
                last = error
        return last

    def _credentials(self) -> Text:
        """Renew them halfway to their expiry. Until that works, the old ones may still do."""
        with self._lock:
            if not self._keys or self._clock.monotonic() >= self._renew_at:
                try:
                    self._keys, left_s = self._fetch_credentials()
                except AwsError:
                    if not self._keys:
                        raise
                    left_s = 10
                self._renew_at = self._clock.monotonic() + min(max(left_s / 2, 1), 900)
            return self._keys

    def _fetch_credentials(self) -> tuple[Text, float]:
        roles = "iam/security-credentials/"
        try:
            found = json.loads(self.metadata.get(roles + self.metadata.get(roles).split()[0]))
            keys = {name: found[name] for name in ("AccessKeyId", "SecretAccessKey", "Token")}
            expiry = timegm(time.strptime(found["Expiration"][:19], "%Y-%m-%dT%H:%M:%S"))
        except (LookupError, ValueError):
            raise AwsError("the instance has no role: give its launch template one") from None
        return keys, expiry - self.now()

    def _call(self, service: str, headers: Text, text: str) -> bytes:
        url, body, region = self._ec2[f"{service}_url"], text.encode(), self._ec2["region"]
        signed = sign(url, headers, body, self._credentials(), region, service, self.now())
        try:
            response, answer = self._post(url, signed, body)
        except (OSError, http.client.HTTPException) as error:
            raise AwsError(f"{service} is away ({error})") from None
        if date := parsedate(response.getheader("Date")):
            self._skew_s = timegm(date) - self._clock.unix_time()
        if response.status == 200:
            return answer
        found = re.search(r'(?:<Code>|"__type": ?"(?:[\w.]*#)?)([\w.]{1,80})', str(answer))
        code = found[1] if found else "no code"
        if re.search("Expired|Unrecognized|AuthFailure", code):
            self._renew_at = 0
        raise AwsError(f"{service} answered {response.status} ({code})")

    def _post(self, url: str, headers: Text, body: bytes) -> tuple[http.client.HTTPResponse, bytes]:
        """Each thread keeps its connection, which spares a handshake for every poll."""
        kept = vars(self._local)
        if url not in kept:
            kept[url] = self._connect(url)
        connection, target, extra = kept[url]
        while True:
            reused = connection.sock is not None
            try:
                connection.request("POST", target, body, {**headers, **extra})
                response = connection.getresponse()
                return response, response.read(_MAX_ANSWER_BYTES)
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if not (reused and isinstance(error, ConnectionError)):
                    raise

    def _connect(self, url: str) -> tuple[http.client.HTTPConnection, str, Text]:
        """Return a connection, the target to ask it for, and headers for a proxy on the way."""
        address, proxy = urlsplit(url), urlsplit(self._ec2["proxy"])
        peer, path = proxy.netloc.rpartition("@")[2] or address.netloc, address.path or "/"
        login = {}
        if proxy.username:
            pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
            login["Proxy-Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        if address.scheme == "http":
            plain = http.client.HTTPConnection(peer, timeout=_ANSWER_S)
            return plain, f"http://{address.netloc}{path}" if proxy.netloc else path, login
        tls = ssl.create_default_context()
        if self._ec2["ca_pem"]:
            tls.load_verify_locations(cadata=self._ec2["ca_pem"])
        if not proxy.hostname:
            return http.client.HTTPSConnection(peer, timeout=_ANSWER_S, context=tls), path, {}
        port = proxy.port or 80
        tunnel = http.client.HTTPSConnection(proxy.hostname, port, timeout=_ANSWER_S, context=tls)
        tunnel.set_tunnel(address.netloc, headers=login)
        return tunnel, path, {}
