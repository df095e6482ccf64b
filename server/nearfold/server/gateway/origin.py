"""Keeps other sites' pages from using the HTTP port through a visitor's browser."""

import ipaddress
from collections.abc import Collection, Mapping

# Nothing but the console's own files and calls; its pictures come from payloads.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self';"
    " img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
RESPONSE_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_cross_origin(headers: Mapping[str, str]) -> bool:
    """Other programs send neither header. `Origin` is for browsers that lack the first."""
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != headers.get("Host")


def is_own_host(header: str, allowed: Collection[str]) -> bool:
    """A page can point its own name at this server (DNS rebinding), and so pass for its origin.

    It cannot do that with an address, with localhost, or with a name that the operator vouches for.
    """
    host = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("localhost", *allowed)
    return True
