"""The runner's archive, served as GHES serves it: only to a holder of the listed token."""

import hashlib
import itertools
import secrets

from aiohttp import web

from ..runner import VERSION
from .model import Json


class Downloads:
    def __init__(self) -> None:
        self.served = 0
        self._archive = b""
        self._sha256 = ""
        self._version = VERSION
        self._token = secrets.token_urlsafe()

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/_downloads/{filename}", self._download)]

    def offer(self, archive: bytes, sha256: str | None = None, *, version: str = VERSION) -> None:
        self._version = version
        self._archive = archive
        self._sha256 = sha256 or hashlib.sha256(archive).hexdigest()

    def listing(self, site: str) -> list[Json]:
        if not self._archive:
            return []
        version = self._version
        return [
            {
                "os": system,
                "architecture": architecture,
                "filename": (name := f"actions-runner-{system}-{architecture}-{version}.tar.gz"),
                "download_url": f"{site}/_downloads/{name}",
                "sha256_checksum": self._sha256,
                "temp_download_token": self._token,
            }
            for system, architecture in itertools.product(("osx", "linux", "win"), ("x64", "arm64"))
        ]

    async def _download(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            raise web.HTTPUnauthorized
        self.served += 1
        return web.Response(body=self._archive, content_type="application/gzip")
