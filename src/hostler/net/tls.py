"""The TLS context of every client, which decides whose certificates are trusted."""

import ssl

from hostler.core.model.errors import Refused


def client_context(ca_pem: str, *, system: bool = True, strict: bool = True) -> ssl.SSLContext:
    """Trust the authorities in `ca_pem`, and the system's unless `system` is false. This blocks.

    From Python 3.13, certificates must follow RFC 5280 to the letter, which those of home-made
    authorities often do not. Pass `strict=False` where such an authority is the usual case.
    """
    context = ssl.create_default_context() if system else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not strict:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if ca_pem:
        try:
            context.load_verify_locations(cadata=ca_pem)
        except ssl.SSLError:
            raise Refused("`network.ca_file` must hold certificates in PEM form.") from None
    return context
