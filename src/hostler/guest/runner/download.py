"""Download the runner's archive, check it and unpack it. Guests and agents both use this."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from pathlib import Path
from typing import IO, NamedTuple, Optional

from hostler.guest.clock import SYSTEM_CLOCK, Clock
from hostler.guest.logs import log
from hostler.guest.protocol import Download

MAX_ARCHIVE_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 4 << 30


class Refused(Exception):
    """Trying again would not help."""


FAILURES = (Refused, OSError, http.client.HTTPException, tarfile.TarError, EOFError, zlib.error)


class Timeouts(NamedTuple):
    total_s: float = 1800
    silence_s: float = 30
    retry_pauses_s: tuple[float, ...] = (0.25, 1.0, 4.0)


def fetch(
    download: Download,
    archive: IO[bytes],
    timeouts: Timeouts,
    opener: Optional[urllib.request.OpenerDirector] = None,
    clock: Clock = SYSTEM_CLOCK,
) -> None:
    """Fill `archive`, and check it. By default the environment names the proxy and authorities."""
    if not download.sha256:
        raise Refused("GitHub lists no SHA-256 for it; put the runner in the image instead")
    opener = opener or urllib.request.build_opener()
    give_up_at = clock.monotonic() + timeouts.total_s
    pauses_s = iter(timeouts.retry_pauses_s)
    while True:
        try:
            with open_download(
                download, opener, min(timeouts.silence_s, timeouts.total_s)
            ) as response:
                return receive(response, archive, download.sha256, give_up_at, clock)
        except (OSError, http.client.HTTPException) as error:
            if (pause_s := next(pauses_s, None)) is None or clock.monotonic() > give_up_at:
                raise
            log(f"the download failed, and will be tried again: {error}")
            clock.sleep(pause_s)


def open_download(
    download: Download, opener: urllib.request.OpenerDirector, silence_s: float
) -> http.client.HTTPResponse:
    if not download.url.startswith(("https://", "http://")):
        raise Refused("its address is not an HTTP one")
    request = urllib.request.Request(download.url, headers={"User-Agent": "hostler"})
    if download.token:
        request.add_unredirected_header("Authorization", f"Bearer {download.token}")
    try:
        response: http.client.HTTPResponse = opener.open(request, timeout=silence_s)
    except urllib.error.HTTPError as error:
        if error.code < 500 and error.code not in (408, 429):
            raise Refused(f"the server answered {error.code}") from None
        raise
    return response


def receive(
    response: http.client.HTTPResponse,
    archive: IO[bytes],
    sha256: str,
    give_up_at: float,
    clock: Clock,
) -> None:
    """Make `archive` hold the response's body, check it, and rewind it."""
    archive.seek(0)
    archive.truncate()
    digest = hashlib.sha256()
    while piece := response.read1(1 << 20):
        digest.update(piece)
        archive.write(piece)
        if archive.tell() > MAX_ARCHIVE_BYTES:
            raise Refused(f"it is larger than {MAX_ARCHIVE_BYTES} bytes")
        if clock.monotonic() > give_up_at:
            raise TimeoutError("it is coming too slowly")
    if response.length:
        raise ConnectionError(f"the connection closed {response.length} bytes early")
    if digest.hexdigest() != sha256.lower():
        raise Refused(f"its SHA-256 is {digest.hexdigest()}, but GitHub lists {sha256}")
    archive.seek(0)


def unpack(archive: IO[bytes], root: Path) -> None:
    """Unpack files, folders and links that stay inside `root`. Python 3.9 may lack tar filters."""
    unpacked_bytes = 0
    with tarfile.open(fileobj=archive, mode="r:gz") as tar:
        for member in tar:
            unpacked_bytes += member.size + tarfile.BLOCKSIZE
            if unpacked_bytes > MAX_UNPACKED_BYTES:
                raise Refused(f"it unpacks to more than {MAX_UNPACKED_BYTES} bytes")
            path = _inside(root, root / member.name, member)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                _inside(root, path.parent / member.linkname, member)
                path.symlink_to(member.linkname)
            elif member.islnk():
                os.link(_inside(root, root / member.linkname, member), path)
            elif member.isfile() and (content := tar.extractfile(member)):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
            elif not member.isdir():
                raise Refused(f"its entry {member.name!r} is not a file, folder or link")


def _inside(root: Path, path: Path, member: tarfile.TarInfo) -> Path:
    resolved = path.resolve()
    if not resolved.is_relative_to(root):
        raise Refused(f"its entry {member.name!r} leads out of the runner's folder")
    return resolved
