"""TLS 1.2 or later, with a certificate on both sides (PS3.15 B.12)."""

import ssl
from pathlib import Path
from typing import Any

_TLS_1_2_CIPHERS = "ECDHE+AESGCM"


class _ServerContext(ssl.SSLContext):
    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        """Leave the handshake to the connection's own thread: a silent caller must not hold up the listener."""
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(*args, **options)


def tls_context(certificate: Path, key: Path, trusted: Path, *, server: bool) -> ssl.SSLContext:
    """As a client it also checks that the peer's certificate names the host that was called."""
    context = _ServerContext(ssl.PROTOCOL_TLS_SERVER) if server else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_ciphers(_TLS_1_2_CIPHERS)
    if server:
        context.num_tickets = 0
    context.load_cert_chain(certificate, key, password="")
    context.load_verify_locations(trusted)
    return context
