"""Calls in the runner's own name, with an access token that it gets by signing for it."""

import json
import os
import time
from urllib.parse import urlencode

from .. import settings
from ..installation import Json
from . import keys, web
from .proxies import runners_rule

_ASSERTION_LIFE_S = 300


class Credentials:
    def __init__(self) -> None:
        self._client = settings.read(".credentials")["data"]
        self._key = settings.read(".credentials_rsaparams")
        self._token = ""

    def call(self, method: str, url: str, body: Json | None = None) -> Json:
        """A call that is unauthorised is tried once more, with a fresh token."""
        try:
            return web.call(method, url, self._authorization(), body)
        except web.Refused as refusal:
            if refusal.status != 401:
                raise
        self._token = ""
        return web.call(method, url, self._authorization(), body)

    def _authorization(self) -> str:
        self._token = self._token or self._fetch_token()
        return f"Bearer {self._token}"

    def _fetch_token(self) -> str:
        client_id, url = self._client["clientId"], self._client["authorizationUrl"]
        now = int(time.time())
        claims = {"sub": client_id, "iss": client_id, "aud": url, "jti": os.urandom(16).hex()}
        claims |= {"nbf": now, "exp": now + _ASSERTION_LIFE_S}
        form = {
            "grant_type": "client_credentials",
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": keys.signed_jwt(claims, self._key),
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = web.send("POST", url, headers, urlencode(form).encode(), runners_rule)
        return str(json.loads(reply)["access_token"])
