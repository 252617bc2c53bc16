"""The listener's certificate: loading it, and following that file when it is renewed."""

import ssl
from pathlib import Path

import structlog
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from hostler.agent.link import certificates, trust
from hostler.agent.link.joining import Address
from hostler.core.model.errors import Refused
from hostler.core.model.settings import Config, ServerSettings

log = structlog.get_logger()


def certificate(
    server: ServerSettings, state_dir: Path, *, replicas: bool = False
) -> "Certificate | None":
    """Among `replicas`, even a plain listener has one, which only they are told of."""
    if (pair := certificates.of_listener(server, state_dir)) is None:
        return _for_replicas(state_dir / "replica") if replicas else None
    try:
        if server.self_signed:
            certificates.ensure(state_dir)
        return Certificate(*pair)
    except (OSError, ValueError) as error:
        raise Refused(
            f"Cannot serve TLS with {pair[0]} and {pair[1]}: {error}. Restore them from a backup: "
            "agents may have pinned that certificate."
        ) from None


def _for_replicas(folder: Path) -> "Certificate":
    try:
        return Certificate(*certificates.ensure(folder))
    except (OSError, ValueError) as error:
        raise Refused(
            f"Cannot serve TLS to other replicas: {error}. Remove {folder}, which is made again."
        ) from None


def address(config: Config) -> tuple[Address, list[str]]:
    """Where agents find this coordinator and how they know it, with any caveats. This blocks."""
    url, ca_pem = config.server.url, config.network.ca_pem
    if Address(url).plain:
        return Address(url), []
    pair = certificates.of_listener(config.server, config.state_dir)
    whom, caveats = trust.in_certificate(pair[0], ca_pem) if pair else trust.in_proxy(ca_pem)
    return Address(url, whom), caveats


class Certificate:
    """Each handshake gets what is on disk, which is what tokens and the commands go by."""

    def __init__(self, cert: Path, key: Path) -> None:
        self._pair = cert, key
        self._seen = self._stamps()
        self._latest, self._sha256 = self._load()
        self.context = self._latest
        self.context.sni_callback = self._choose  # It is called even without a server name.

    def sha256(self) -> bytes:
        """The fingerprint of the certificate that the next handshake will get."""
        self._refresh()
        return self._sha256

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        self._refresh()
        connection.context = self._latest

    def _refresh(self) -> None:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._latest, self._sha256 = self._load()
                log.info("serving a new certificate", path=str(self._pair[0]))
            except (OSError, ValueError) as error:
                log.warning("kept the old certificate: the new pair is unusable", error=str(error))

    def _stamps(self) -> list[tuple[int, int]]:
        try:
            return [(each.st_ino, each.st_ctime_ns) for each in map(Path.stat, self._pair)]
        except OSError:
            return []

    def _load(self) -> tuple[ssl.SSLContext, bytes]:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # Without a password, an encrypted key would make OpenSSL prompt for one.
        tls.load_cert_chain(*self._pair, password="")
        leaf = x509.load_pem_x509_certificate(self._pair[0].read_bytes())
        return tls, leaf.fingerprint(hashes.SHA256())
