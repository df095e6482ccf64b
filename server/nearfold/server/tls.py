"""One certificate, for gRPC and for HTTP."""

import ssl
from pathlib import Path

import grpc

from nearfold.server.config import Config


def grpc_credentials(config: Config) -> grpc.ServerCredentials:
    authority = Path(config.tls_client_ca).read_bytes() if config.tls_client_ca else None
    pair = Path(config.tls_key).read_bytes(), Path(config.tls_cert).read_bytes()
    return grpc.ssl_server_credentials([pair], authority, require_client_auth=bool(authority))


def http_context(config: Config) -> ssl.SSLContext:
    """The TLS context of the HTTP port. Raises `OSError` if the files are unusable."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(config.tls_cert, config.tls_key, password="")  # Never prompts.
    if config.tls_client_ca:
        context.load_verify_locations(config.tls_client_ca)
        # Health probes have no certificate. The gateway requires one on all but open paths.
        context.verify_mode = ssl.CERT_OPTIONAL
    return context
