"""Tells an address on this machine from one that a proxy may serve."""

import ipaddress
import re
import socket
from contextlib import suppress

# gRPC's own forms of an address, such as dns:///host:port and ipv4:host:port,host:port.
_SCHEME = re.compile(r"(dns|ipv4|ipv6):(//[^/]*/|/)?(?!\d+$)")
_HOST = re.compile(r"\[(?P<bracketed>.*)\](:\w+)?|(?P<plain>[^:]*)(:\w+)?")


def is_loopback(address: str) -> bool:
    """Whether a gRPC address is on this machine, by how it is written. No name is looked up."""
    scheme = _SCHEME.match(address)
    return all(map(_is_this_machine, address[scheme.end() if scheme else 0 :].split(",")))


def _is_this_machine(endpoint: str) -> bool:
    parts = _HOST.fullmatch(endpoint)
    host = (parts["bracketed"] or parts["plain"] or "" if parts else endpoint).lower().rstrip(".")
    if host.rpartition(".")[2] == "localhost":
        return True
    with suppress(OSError, ValueError):
        ip = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))  # Also 127.1.
        ip = getattr(ip, "ipv4_mapped", None) or ip
        return ip.is_loopback or ip.is_unspecified  # A connection to 0.0.0.0 goes to loopback.
    return False
