"""How a guest connects to its agent. `http.client` knows nothing of proxies or redirects."""

import http.client
import socket
import ssl
from urllib.parse import urlsplit


def dial(url: str, unix_socket: str, cert_pem: str, timeout_s: float) -> http.client.HTTPConnection:
    """Return a connection for one request. Over TLS, it is already known to be to our agent."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=timeout_s)
    try:
        if unix_socket:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout_s)
            connection.sock.connect(unix_socket)
        else:
            connection.connect()
        if address.scheme == "https":
            # One certificate is trusted, so neither names nor a booting machine's clock matter.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            connection.sock = secured = context.wrap_socket(connection.sock)
            if secured.getpeercert(binary_form=True) != ssl.PEM_cert_to_DER_cert(cert_pem):
                raise OSError(f"{address.netloc} showed a certificate that is not the agent's")
    except BaseException:
        connection.close()
        raise
    return connection
