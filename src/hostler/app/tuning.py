"""Two of Python's defaults that a large fleet outgrows."""

import gc
from asyncio import sslproto

COLLECT_EVERY = 20_000  # objects made and not yet freed; Python 3.11's own is 700
TLS_BUFFER_BYTES = 32 * 1024  # A TLS record is about half of this.


def tune_python() -> None:
    """Call this once the process has done its imports, and before it loads any records."""
    # A full collection visits every record and module, and stops the loop meanwhile. Left to
    # itself, Python makes one for every thousand or so changes, and finds next to nothing.
    gc.freeze()
    gc.set_threshold(COLLECT_EVERY)
    # Each TLS connection would hold 256 KiB, and each agent has one. No public setting does this;
    # if Python drops the name, only memory is lost.
    sslproto.SSLProtocol.max_size = TLS_BUFFER_BYTES
