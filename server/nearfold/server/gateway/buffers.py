"""Reads bodies and sends replies, within a bound on the bytes that the gateway holds for them."""

import asyncio
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

from aiohttp import web
from grpc import StatusCode

from nearfold.server.gateway.errors import refusal
from nearfold.server.rpc.memory import SMALL_BYTES, transfer_seconds
from nearfold.server.rpc.status import RefusedError, overloaded

MAX_BODY_BYTES = 16 << 20  # As Python objects, JSON can take thirty times its size.
MAX_HELD_BYTES = 128 << 20
_PIECE_BYTES = 256 << 10
_BODY_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Buffer:
    """The bytes that one request holds, for the length of a `with` block.

    `pool` has the buffers of all requests in progress, which run on one event loop.
    """

    def __init__(self, pool: set["Buffer"], request: web.Request) -> None:
        self._pool, self.request = pool, request
        self._size = 0
        self.waiting_since = math.inf
        """Since when it has waited for its caller. Infinite while the server is at work on it."""

    def __enter__(self) -> "Buffer":
        self._pool.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.discard(self)

    def resize(self, size: int, *, may_shed: bool) -> None:
        """Counts `size` bytes from now on. If room is short, late callers are disconnected."""
        self._size = size
        if size <= SMALL_BYTES:
            return
        excess, now = sum(each._size for each in self._pool) - MAX_HELD_BYTES, monotonic()
        for other in (
            sorted(self._pool - {self}, key=lambda each: -each._size) if excess > 0 else ()
        ):
            if excess > 0 and now - other.waiting_since > transfer_seconds(other._size):
                _log.warning("cut off a slow caller who held %d KiB", other._size >> 10)
                self._pool.remove(other)
                excess -= other._size
                if other.request.transport:
                    other.request.transport.abort()
        if excess > 0 and may_shed:
            raise RefusedError(overloaded("large messages"))

    async def read_body(self) -> bytes:
        body = bytearray()
        with self._waiting(), suppress(TimeoutError, ConnectionError, web.RequestPayloadError):
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in self.request.content.iter_any():
                    body += chunk
                    if max(len(body), self.request.content_length or 0) > MAX_BODY_BYTES:
                        message = f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB"
                        raise refusal(StatusCode.RESOURCE_EXHAUSTED, message, 413)
                    self.resize(len(body), may_shed=True)
            return bytes(body)
        raise refusal(StatusCode.INVALID_ARGUMENT, "the body did not arrive whole")

    async def send(self, body: bytes, content_type: str) -> web.StreamResponse:
        """Sends a large body in pieces, and returns only when the caller has taken nearly all."""
        headers = {"Content-Type": content_type}
        if len(body) <= SMALL_BYTES:
            return web.Response(body=body, headers=headers)
        self.resize(len(body), may_shed=False)
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        with self._waiting(), suppress(ConnectionError):
            await response.prepare(self.request)
            for start in range(0, len(body), _PIECE_BYTES):
                await response.write(body[start : start + _PIECE_BYTES])
        return response

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self.waiting_since = monotonic()
        try:
            yield
        finally:
            self.waiting_since = math.inf
