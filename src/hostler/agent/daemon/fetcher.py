"""Download one release of the runner into a folder: python -m hostler.agent.daemon.fetcher <TASK.

It is a process of its own so that the agent can kill it, and so that unpacking thousands of files
holds up no mailbox.
"""

import os
import sys
import urllib.request
from pathlib import Path
from typing import Any

import msgspec
from yarl import URL

from hostler.core.model.settings import Network
from hostler.core.network import bypasses_proxy
from hostler.guest.logs import scrub
from hostler.guest.protocol import Download
from hostler.guest.provisioning.account import LISTENER
from hostler.guest.runner.download import FAILURES, Refused, Timeouts, fetch, open_download, unpack
from hostler.guest.runner.installed import SHARED_FILES, has_runner
from hostler.net.tls import client_context

ARCHIVE = "runner.tar.gz"
_PROBE_S = 10


class Route(msgspec.Struct, frozen=True):
    """A host's `Network`, in a form that can be sent to this process."""

    proxy: str
    no_proxy: tuple[str, ...]
    ca_pem: str

    @classmethod
    def of(cls, network: Network) -> "Route":
        proxy = network.proxy.reveal() if network.proxy else ""
        return cls(proxy, network.no_proxy, network.ca_pem)

    def opener(self) -> urllib.request.OpenerDirector:
        tls = client_context(self.ca_pem)
        return urllib.request.build_opener(_Proxy(self), urllib.request.HTTPSHandler(context=tls))


class Task(msgspec.Struct, frozen=True):
    """What to download, and where to. It holds secrets, so it comes on the standard input."""

    download: Download
    route: Route
    folder: str
    unpack: bool


class _Proxy(urllib.request.ProxyHandler):
    """Applies `no_proxy` as the rest of Hostler does, to each address in a chain of redirects."""

    def __init__(self, route: Route) -> None:
        super().__init__(dict.fromkeys(("http", "https"), route.proxy) if route.proxy else {})
        self._no_proxy = route.no_proxy

    def proxy_open(self, req: urllib.request.Request, *details: Any) -> Any:
        if bypasses_proxy(URL(req.full_url), self._no_proxy):
            return None
        return super().proxy_open(req, *details)


def obstacle_to(download: Download, network: Network) -> str:
    """Start a download and drop it. Return why it could not start, or "". This blocks."""
    route = Route.of(network)
    try:
        open_download(download, route.opener(), _PROBE_S).close()
    except FAILURES as error:
        return scrub(str(error), (route.proxy, download.token))
    return ""


def main() -> None:
    try:
        keep(msgspec.json.decode(sys.stdin.buffer.read(), type=Task))
    except FAILURES as error:
        sys.exit(str(error))


def keep(task: Task) -> None:
    folder = Path(task.folder)
    with (folder / ARCHIVE).open("w+b") as archive:
        fetch(task.download, archive, Timeouts(), task.route.opener())
        if task.unpack:
            (files := folder / SHARED_FILES).mkdir()
            unpack(archive, files.resolve())
            if not has_runner(files):
                raise Refused(f"it holds no {LISTENER}")
    _seal(folder)


def _seal(folder: Path) -> None:
    """Let any user in a container read a folder's files, and nobody write to them by accident."""
    for parent, _, names in os.walk(folder):
        Path(parent).chmod(0o755)
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o555 if path.stat().st_mode & 0o100 else 0o444)


if __name__ == "__main__":
    main()
