"""Private keys as text."""

from cryptography.hazmat.primitives import serialization as pem

PKCS1, PKCS8 = pem.PrivateFormat.TraditionalOpenSSL, pem.PrivateFormat.PKCS8


def as_pem(key, layout=PKCS1, password=None):
    cipher = pem.BestAvailableEncryption(password) if password else pem.NoEncryption()
    return key.private_bytes(pem.Encoding.PEM, layout, cipher).decode()
