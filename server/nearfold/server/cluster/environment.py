"""How Ray is set up. It reads most of its settings from the environment, as it is imported."""

import importlib.util
import ipaddress
import os
import secrets
import socket
from pathlib import Path

from nearfold.server.sockets import split

LOCAL = "local"
IN_PROCESS = "in-process"
"""In place of an address, it runs the shards inside a single worker, for tests and debugging."""
NODE_LABEL = "nearfold/node"
"""Names a node's disk, and so outlasts the node's id."""
CATALOGUE_LABEL = "nearfold/catalogue"
DATA_VARIABLE = "NEARFOLD_DATA"

# Without the last, a call made after Ray was shut down would start a cluster of its own.
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "GRPC_VERBOSITY": "ERROR", "RAY_ENABLE_AUTO_CONNECT": "0"}
# Despite its name, this holds on Linux too. Without it, Ray swaps a loopback address for the one
# that routes to 8.8.8.8, and listens on every interface.
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def ray_environment(address: str) -> dict[str, str]:
    """For processes that use Ray at HOST:PORT, or `LOCAL`. Raises `ValueError` if none should."""
    if address == IN_PROCESS:
        return {}
    if importlib.util.find_spec("ray") is None:
        raise ValueError("Ray is not installed; run: pip install 'nearfold[ray]'")
    if address == LOCAL:  # Other users of this machine can reach loopback, and Ray runs any code.
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        return _QUIET | _LOOPBACK_ONLY | token
    mode = os.environ.get("RAY_AUTH_MODE", "token")
    if _is_loopback(split(address)[0]):
        return _QUIET | _LOOPBACK_ONLY | {"RAY_AUTH_MODE": mode}
    if mode != "token":
        raise ValueError(
            f"RAY_AUTH_MODE is {mode}, so anybody who can reach the cluster can run code on it;"
            " start it with RAY_AUTH_MODE=token, and set RAY_AUTH_TOKEN here"
        )
    return _QUIET | {"RAY_AUTH_MODE": mode}


def address_file(runtime: str) -> Path:
    """Where a node on loopback leaves the address of its cluster."""
    return Path(runtime, "ray.address")


def _is_loopback(host: str) -> bool:
    found = socket.getaddrinfo(host, None)
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
