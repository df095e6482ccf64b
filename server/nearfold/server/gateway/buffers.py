"""The bound on the bodies and replies that the HTTP gateway holds. It is for one event loop."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from aiohttp import web

from nearfold.server.rpc.memory import SMALL_BYTES, transfer_seconds

MAX_HELD_BYTES = 128 << 20

_log = logging.getLogger(__name__)


class Holding:
    """The bytes that one request holds."""

    def __init__(self, buffers: "Buffers", request: web.Request) -> None:
        self._buffers, self.request = buffers, request
        self.size = 0
        self._waiting_since = math.inf

    def resize(self, size: int) -> bool:
        """Counts `size` bytes from now on. False if there is no room, as a small one always has."""
        return self._buffers.resize(self, size) or size <= SMALL_BYTES

    @contextmanager
    def waiting_for_caller(self) -> Iterator[None]:
        self._waiting_since = monotonic()
        try:
            yield
        finally:
            self._waiting_since = math.inf

    def is_late(self) -> bool:
        return monotonic() - self._waiting_since > transfer_seconds(self.size)


class Buffers:
    """When room is short, callers who are late in sending or reading lose their connection."""

    def __init__(self) -> None:
        self._holdings: set[Holding] = set()
        self._total = 0

    @contextmanager
    def holding(self, request: web.Request) -> Iterator[Holding]:
        held = Holding(self, request)
        self._holdings.add(held)
        try:
            yield held
        finally:
            self._release(held)

    def resize(self, held: Holding, size: int) -> bool:
        """Returns whether all that is held is within the bound."""
        if held in self._holdings:
            self._total += size - held.size
            held.size = size
        if self._total > MAX_HELD_BYTES:
            late = [each for each in self._holdings if each is not held and each.is_late()]
            late.sort(key=lambda each: each.size)
            while late and self._total > MAX_HELD_BYTES:
                self._disconnect(late.pop())
        return self._total <= MAX_HELD_BYTES

    def _disconnect(self, held: Holding) -> None:
        _log.warning("cut off a slow caller who held %d KiB", held.size >> 10)
        self._release(held)
        if transport := held.request.transport:
            transport.abort()

    def _release(self, held: Holding) -> None:
        if held in self._holdings:
            self._holdings.remove(held)
            self._total -= held.size
