"""A client's TLS settings."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from nearfold.client.errors import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Paths of PEM files. With none, the server is checked against the system's roots."""

    ca: str | os.PathLike[str] | None = None
    """The authorities to trust, in place of the system's."""
    cert: str | os.PathLike[str] | None = None
    """This client's certificate chain, for mutual TLS."""
    key: str | os.PathLike[str] | None = None
    """The private key of `cert`."""
    server_name: str | None = None
    """The name that the server's certificate must carry, when it is not the address's host."""

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert is None) != (self.key is None):
            raise InvalidArgumentError("mutual TLS needs both a certificate and its key")
        # Left to itself, grpcio trusts a list of its own, which lacks what an operator has added.
        roots = self.ca or ssl.get_default_verify_paths().cafile
        return grpc.ssl_channel_credentials(_pem(roots), _pem(self.key), _pem(self.cert))


def _pem(path: str | os.PathLike[str] | None) -> bytes | None:
    if path is None:
        return None
    if "-----BEGIN" in str(path):  # It may be a private key, so it stays out of the message.
        raise InvalidArgumentError("Tls takes the paths of PEM files, not their text")
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {path} for TLS: {error.strerror}") from None
    if b"-----BEGIN" not in text:
        raise InvalidArgumentError(f"{path} is not a PEM file")
    return text
