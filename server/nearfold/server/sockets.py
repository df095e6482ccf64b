"""Reserving the addresses that a server listens on."""

import ipaddress
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserve(listen: str, *, loopback_only: bool) -> Iterator[str]:
    """Holds HOST:PORT for this server's processes, and yields it in numeric form.

    Workers share the port through SO_REUSEPORT, which would just as silently share it with a
    stranger. So it is first bound without that option, which fails if anybody else has it.
    """
    host, port = split(listen)
    choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
    if loopback_only and not ipaddress.ip_address(address[0]).is_loopback:
        raise ValueError(
            "other machines could reach it, and there is no API key;"
            " set NEARFOLD_API_KEY, or pass --no-auth to let anybody in"
        )
    with socket.create_server(address[:2], family=family) as probe:
        address = probe.getsockname()
    with socket.socket(family) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(address)
        # Or another probe would pass for as long as no worker listens.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        yield ("[{}]:{}" if family == socket.AF_INET6 else "{}:{}").format(*address)


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("give it as HOST:PORT, such as 127.0.0.1:7450")
    return host.strip("[]"), int(port)


IDLE_SECONDS = 620.0
"""A connection with no call is closed after this long.

Load balancers keep theirs for up to ten minutes. An HTTP server that closed one first might do so
under a request. A gRPC server announces it, and the channel connects again unnoticed.
"""
_FILES_EACH = 4  # Open collections may need the other three.
_MOST_CONNECTIONS = 1 << 20  # gRPC aborts on a limit that fills an int.


def connection_options() -> list[tuple[str, int]]:
    """For a gRPC server. Each listener counts its own, so the gateway's way in stays open."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    unlimited = files == resource.RLIM_INFINITY
    most = _MOST_CONNECTIONS if unlimited else min(files // _FILES_EACH, _MOST_CONNECTIONS)
    return [
        ("grpc.max_allowed_incoming_connections", most),
        ("grpc.max_connection_idle_ms", round(1000 * IDLE_SECONDS)),
        # A connection that never speaks would stay for two minutes.
        ("grpc.server_handshake_timeout_ms", 10_000),
    ]
