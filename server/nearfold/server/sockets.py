"""The ports that a server listens on: reserving them, and bounding their connections."""

import ipaddress
import os
import resource
import socket
import struct
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# A connection with no call is closed after this long. Load balancers keep theirs for up to ten
# minutes, and an HTTP server that closed one first might do so under a request.
IDLE_SECONDS = 620.0
_MAX_CONNECTIONS = 8192
_TCP_TIMES = struct.Struct("44xI4xI")  # In Linux's tcp_info: ms since data was sent, and received.


@contextmanager
def reserve(listen: str, *, loopback_only: bool) -> Iterator[str]:
    """Holds HOST:PORT for this server's processes, and yields it in numeric form.

    Workers share the port through SO_REUSEPORT, which would just as silently share it with a
    stranger. So it is first bound without that option, which fails if anybody else has it.
    """
    host, port = split(listen)
    choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
    ip = ipaddress.ip_address(address[0])
    if loopback_only and not ip.is_loopback:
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
        if ip.is_unspecified and sys.platform != "linux":
            holder.close()  # macOS gives a wildcard port's connections to its first socket.
        yield ("[{}]:{}" if family == socket.AF_INET6 else "{}:{}").format(*address)


def split(address: str) -> tuple[str, int]:
    """The host and the port of HOST:PORT."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError("give it as HOST:PORT, such as 127.0.0.1:7450")
    return host.strip("[]"), int(port)


def max_connections() -> int:
    """The cap on one port, in one process: a quarter of its files, as collections need the rest."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(files // 4, _MAX_CONNECTIONS) if files > 0 else _MAX_CONNECTIONS


def connection_headroom() -> int:
    """How many places under the cap `close_idlest` frees."""
    return max_connections() // 4


def close_idlest(port: int, busy_ports: Callable[[], set[int]]) -> None:
    """Frees the headroom: again and again, the host with most idle connections loses its idlest.

    Connections from `busy_ports` have a call in progress, and are spared. grpcio can neither list
    nor close a connection, so they are found among the process's descriptors. They are only shut
    down here; their server sees that, and closes them.
    """
    descriptors, kept = os.listdir("/dev/fd"), max_connections() - connection_headroom()  # noqa: PTH208
    found = []
    for descriptor in map(int, descriptors if len(descriptors) > kept else ()):
        with suppress(OSError), _borrowed(descriptor) as each:
            if each.family != socket.AF_UNIX and each.getsockname()[1] == port:
                found.append((_idle_ms(each), descriptor, each.getpeername()))
    by_host, busy = defaultdict(list), busy_ports()
    for _, descriptor, peer in sorted(found):
        if peer[1] not in busy:
            by_host[peer[0]].append((descriptor, peer))
    ranked = [(rank, *each) for own in by_host.values() for rank, each in enumerate(own)]
    for _, descriptor, peer in sorted(ranked, reverse=True)[: max(0, len(found) - kept)]:
        with suppress(OSError), _borrowed(descriptor) as each:
            if each.getpeername() == peer:  # Or the descriptor has been reused.
                each.shutdown(socket.SHUT_RDWR)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """The socket itself. Closing a duplicate of what proved to be a file would drop its locks."""
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def _idle_ms(connection: socket.socket) -> int:
    if not hasattr(socket, "TCP_INFO"):
        return 0
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_TIMES.size)
    return int(min(_TCP_TIMES.unpack(info)))
