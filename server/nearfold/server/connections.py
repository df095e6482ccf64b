"""Bounds on callers' connections, each of which takes a file descriptor."""

import resource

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
