"""Secrets, in whatever state terminals, web forms and secret stores have left them."""

import base64
import re

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from hostler.config.errors import ConfigError
from hostler.config.values import trim
from hostler.core.model.secret import Secret

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_PEM_KEY = re.compile(r"BEGIN\s+(?:[A-Z]+\s+)?PRIVATE\s+KEY-{1,9}([^-]*)-{1,9}END")
_USE_THE_APPS_KEY = (
    "use the .pem file that GitHub generates under Private keys in the App's settings"
)
_WRONG_KINDS = {
    "^$": f"is empty; {_USE_THE_APPS_KEY}",
    "ENCRYPTED": "is encrypted; decrypt it with `openssl pkey -in KEY.pem -out PLAIN.pem`",
    r"BEGIN\s+(RSA\s+)?PUBLIC|^ssh-": f"is a public key; {_USE_THE_APPS_KEY}",
    r"BEGIN\s+CERTIFICATE": f"is a certificate; {_USE_THE_APPS_KEY}",
    r"BEGIN\s+OPENSSH": f"is an SSH key; {_USE_THE_APPS_KEY}",
    "^SHA256:": f"is a key's fingerprint; {_USE_THE_APPS_KEY}",
    r"^[~./].*$|^.*\.(pem|key)$": "is a path, not a key; give paths as private_key_file",
    "BEGIN": "is cut short or damaged; copy all of it, from -----BEGIN to the end of -----END",
}


def verbatim(text: str) -> Secret:
    """Take any text as a secret, in which quotes and spaces may be meant."""
    if not trim(text):
        raise ConfigError("is empty; give the secret, or remove the key")
    return Secret(trim(text))


def token(text: str) -> Secret:
    text = re.sub(r"^(authorization:\s*)?(bearer|token)\s+", "", _unwrap(text), flags=re.IGNORECASE)
    text = _unwrap(text)
    if text.startswith("-----BEGIN"):
        raise ConfigError("is a key, not a token; an App's key goes in github.private_key")
    if not re.fullmatch(r"[!-~]*", text):
        raise ConfigError(
            "holds a space, a line break or another character that cannot go in an HTTP header; "
            "copy the token again, alone"
        )
    return verbatim(text)


def private_key(text: str) -> Secret:
    """Read an RSA key in any of its pasted forms, and return it as PKCS#8 PEM."""
    text = re.sub(r"\\{1,4}[nr]", "\n", _unwrap(text))
    decoded = _unbase64(text)
    if b"-----BEGIN" in decoded:
        text = decoded.decode(errors="replace")
    armoured = _PEM_KEY.search(text)
    try:
        key = serialization.load_der_private_key(_unbase64(armoured[1] if armoured else text), None)
    except TypeError:
        raise ConfigError(_WRONG_KINDS["ENCRYPTED"]) from None
    except (ValueError, UnsupportedAlgorithm):
        kinds = (problem for sign, problem in _WRONG_KINDS.items() if re.search(sign, text))
        raise ConfigError(next(kinds, f"is not a private key; {_USE_THE_APPS_KEY}")) from None
    if not isinstance(key, RSAPrivateKey):
        raise ConfigError(f"is not an RSA key; {_USE_THE_APPS_KEY}")
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Secret(pem.decode())


def _unwrap(text: str) -> str:
    text = trim(trim(text).strip(_QUOTES))
    if re.fullmatch(r"\$[A-Z_]+", text):
        raise ConfigError("names a variable without braces; write ${NAME}, not $NAME")
    return text


def _unbase64(text: str) -> bytes:
    """Decode base64, or return no bytes if the text is something else."""
    digits = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return b""
