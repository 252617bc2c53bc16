"""How an agent knows its coordinator.

A self-signed certificate is pinned: nothing else could vouch for it. Any other is checked in the
usual way, name included, with its authority trusted as well as the system's. So it can be renewed.
"""

import contextlib
import ssl
import warnings
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from msgspec import Struct

from hostler.core.model.errors import Refused
from hostler.net.tls import client_context

MAX_AUTHORITIES = 4  # in a token; more would make it too long to paste
_MAX_CHAIN = 8


class Trust(Struct, frozen=True, omit_defaults=True):
    sha256: bytes = b""  # of the only certificate to accept
    authorities: tuple[bytes, ...] = ()  # as DER


def in_certificate(path: Path, ca_pem: str) -> tuple[Trust, list[str]]:
    """The trust for a listener that serves this file, and any caveats. This blocks."""
    try:
        leaf, *chain = x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Refused(f"Cannot read the certificate in {path}: {error}") from None
    if _issued(leaf, by=leaf):
        return Trust(sha256=leaf.fingerprint(hashes.SHA256())), []
    known = [*_authorities(ca_pem, system=True), *chain]
    # Trust the highest issuer that can be found, since intermediates are replaced more often than
    # roots.
    top = leaf
    for _ in range(_MAX_CHAIN):
        top = next((each for each in known if _issued(top, by=each)), top)
    caveat = (
        "The issuer of server.tls_cert is unknown, so this host will not trust a renewed "
        "certificate. Add the issuer to that file or to network.ca_file, and make a new token."
    )
    return _trusting([top]), [caveat] if top is leaf else []


def in_proxy(ca_pem: str) -> tuple[Trust, list[str]]:
    """The trust and caveats for a TLS proxy, whose certificate cannot be seen from here."""
    authorities = _authorities(ca_pem, system=False)
    if len(authorities) <= MAX_AUTHORITIES:
        return _trusting(authorities), []
    return Trust(), [
        "network.ca_file holds too many authorities for a token. If one of them issued the "
        "certificate of server.url, set network.ca_file on the host too."
    ]


def context(trust: Trust, ca_pem: str) -> ssl.SSLContext:
    tls = client_context(ca_pem, strict=False)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An authority need not be a root.
    for authority in trust.authorities:
        tls.load_verify_locations(cadata=authority)
    return tls


def _authorities(ca_pem: str, *, system: bool) -> list[x509.Certificate]:
    found = []
    # Some old public roots break today's rules, and are not worth a warning or a failure.
    with warnings.catch_warnings(action="ignore"):
        for der in client_context(ca_pem, system=system).get_ca_certs(binary_form=True):
            with contextlib.suppress(ValueError):
                found.append(x509.load_der_x509_certificate(der))
    return found


def _issued(certificate: x509.Certificate, *, by: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(by)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _trusting(authorities: Sequence[x509.Certificate]) -> Trust:
    der = serialization.Encoding.DER
    return Trust(authorities=tuple(each.public_bytes(der) for each in authorities))
