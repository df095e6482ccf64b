"""Who may use the HTTP port: not strangers, nor other sites' pages through a visitor's browser."""

import ipaddress
from collections.abc import Collection, Mapping

from aiohttp import web
from grpc import StatusCode

from nearfold.server.auth import Keys
from nearfold.server.config import Config
from nearfold.server.gateway.errors import refusal
from nearfold.server.rpc.status import UNKNOWN_KEY, RefusedError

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


def check_access(request: web.Request, config: Config, keys: Keys) -> str:
    """Refuses a request before its body is read, or returns its authorization for the worker."""
    if config.tls_client_ca and not request.get_extra_info("peercert"):
        raise refusal(StatusCode.UNAUTHENTICATED, "this server needs a client certificate")
    if _is_cross_origin(request.headers):
        raise refusal(StatusCode.PERMISSION_DENIED, "pages of other origins may not call")
    if not keys.required and not _is_own_host(request.host, config.allowed_hosts):
        raise refusal(
            StatusCode.PERMISSION_DENIED,
            "a server with no API key answers only to localhost, an IP address,"
            " or a name given with --allowed-host",
        )
    if not keys.right_of(authorization := request.headers.get("Authorization", "")):
        raise RefusedError(UNKNOWN_KEY)
    return " ".join(authorization.split()) if keys.required else ""


def _is_cross_origin(headers: Mapping[str, str]) -> bool:
    """Whether a browser says so. Old ones send only `Origin`, and other programs neither header."""
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != headers.get("Host")


def _is_own_host(header: str, allowed: Collection[str]) -> bool:
    """Whether `Host` is one that no other site can point at this server (DNS rebinding)."""
    host = header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host.lower() in ("localhost", *allowed)
    return True
