"""The package from which an old runner updates itself.

Follows src/Runner.Listener/SelfUpdaterV2.cs.
"""

import functools
import hashlib

from aiohttp import web

from ...runner import archive
from ..model import Json
from . import addresses
from .calls import Endpoints
from .switches import Switches


class Updates:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches

    def endpoints(self) -> Endpoints:
        yield "package", "GET", addresses.PACKAGES + "{name}", self._download

    def announcement(self, site: str) -> Json:
        version = self._switches.latest_version
        return {
            "target_version": version,
            "download_url": f"{site}{addresses.PACKAGES}actions-runner-{version}.tar.gz",
            "sha256_checksum": hashlib.sha256(self._package()).hexdigest(),
            "os": "linux",
        }

    def _package(self) -> bytes:
        return self._switches.latest_package or _stand_in(self._switches.latest_version)

    async def _download(self, _: web.Request) -> web.Response:
        return web.Response(body=self._package(), content_type="application/gzip")


def is_older(version: str, than: str) -> bool:
    return [int(part) for part in version.split(".")] < [int(part) for part in than.split(".")]


@functools.lru_cache(maxsize=4)
def _stand_in(version: str) -> bytes:
    return archive(version=version)
