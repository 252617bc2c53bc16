"""A self-signed certificate, for a listener whose callers are told exactly which one to expect."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hostler.agent.files import make_private, write_private
from hostler.core.model.settings import ServerSettings

NAME = "hostler"

# The certificate is pinned, so a short validity would add no safety. It would only lock out callers
# once it expired, or if their clocks were wrong.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def paths(folder: Path) -> tuple[Path, Path]:
    return folder / "tls_cert.pem", folder / "tls_key.pem"


def of_listener(server: ServerSettings, state_dir: Path) -> tuple[Path, Path] | None:
    """Return the paths of a listener's certificate and key, or None if it serves plain HTTP."""
    if server.tls_cert and server.tls_key:
        return server.tls_cert, server.tls_key
    return paths(state_dir) if server.self_signed else None


def ensure(folder: Path) -> tuple[Path, Path]:
    """Return the paths of the folder's certificate and key, made on first use. This blocks."""
    cert_path, key_path = paths(make_private(folder))
    if not cert_path.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM
        secret = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        # Write the key first, because a certificate on disk is the sign that both files are whole.
        write_private(key_path, secret, durable=True)
        write_private(cert_path, _self_signed(key).public_bytes(pem), durable=True)
    return cert_path, key_path


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, NAME)])
    public = key.public_key()
    return (
        x509.CertificateBuilder(name, name, public, x509.random_serial_number(), *_ALWAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(key, hashes.SHA256())
    )
