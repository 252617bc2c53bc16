"""Just enough RSA to log in to the stand-in for GitHub, because the standard library has none.

It protects nothing. Its own keys have 1,024 bits, since larger primes take Python seconds to find.
"""

import base64
import hashlib
import json
import math
import os

from ..installation import Json

Key = dict[str, str]  # .NET's RSAParameters, each number in base64.

_EXPONENT = 65537
_PRIME_BYTES = 64
_SMALL_FACTORS = math.prod(range(3, 1000, 2))
_SHA256_PREFIX = bytes.fromhex("3031300d060960864801650304020105000420")  # RFC 8017, section 9.2


def generate() -> Key:
    p, q = _prime(), _prime()
    d = pow(_EXPONENT, -1, (p - 1) * (q - 1))
    numbers = {"modulus": p * q, "exponent": _EXPONENT, "d": d, "p": p, "q": q}
    numbers |= {"dp": d % (p - 1), "dq": d % (q - 1), "inverseQ": pow(q, -1, p)}
    return {name: base64.b64encode(_to_bytes(n)).decode() for name, n in numbers.items()}


def public_xml(key: Key) -> str:
    parts = f"<Modulus>{key['modulus']}</Modulus><Exponent>{key['exponent']}</Exponent>"
    return f"<RSAKeyValue>{parts}</RSAKeyValue>"


def signed_jwt(claims: Json, key: Key) -> str:
    parts = ({"typ": "JWT", "alg": "RS256"}, claims)
    signed = b".".join(_base64url(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + _base64url(_sign(signed, key))).decode()


def _sign(message: bytes, key: Key) -> bytes:
    """PKCS #1 v1.5, by the Chinese remainder theorem, which is three times as quick."""
    names = ("p", "q", "dp", "dq", "inverseQ")
    p, q, dp, dq, inverse_q = (int.from_bytes(base64.b64decode(key[name])) for name in names)
    size = len(_to_bytes(p * q))
    digest = b"\0" + _SHA256_PREFIX + hashlib.sha256(message).digest()
    padded = int.from_bytes(b"\0\1" + digest.rjust(size - 2, b"\xff"))
    by_p, by_q = pow(padded, dp, p), pow(padded, dq, q)
    return (by_q + q * (inverse_q * (by_p - by_q) % p)).to_bytes(size)


def _prime() -> int:
    """Fermat's test is enough for a number that was drawn at random."""
    while True:
        n = int.from_bytes(os.urandom(_PRIME_BYTES)) | 0b11 << (8 * _PRIME_BYTES - 2) | 1
        if math.gcd(n, _SMALL_FACTORS) == 1 and n % _EXPONENT != 1 and pow(2, n - 1, n) == 1:
            return n


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8)


def _base64url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
