"""A client's connections, in whichever process and on whichever event loop it finds itself."""

import os
from asyncio import AbstractEventLoop
from threading import Lock
from typing import Any
from weakref import WeakSet

from nearfold.client.batching import Batcher
from nearfold.client.endpoint import Endpoint
from nearfold.client.errors import FailedPreconditionError, InvalidArgumentError
from nearfold.client.inputs import as_int
from nearfold.client.pool import Channel, Pool
from nearfold.client.tls import Tls
from nearfold.client.transports import Transport


class Channels:
    """A `Pool` and its `Batcher` for each event loop, or one for all threads of a blocking client.

    A gRPC channel works only in the process and on the loop that made it. So a copy, a pickle and
    a forked child all start with none, and connect on first use.
    """

    def __init__(
        self, transport: Transport, address: str, api_key: str | None, tls: bool | Tls, count: int
    ) -> None:
        endpoint = Endpoint(address, api_key, tls)
        if as_int("connections", count) < 1:
            raise InvalidArgumentError(f"connections is {count}; it must be at least 1")
        self.__setstate__((transport, endpoint, count))

    def __getstate__(self) -> tuple[Transport, Endpoint, int]:
        return self.transport, self._endpoint, self._count

    def __setstate__(self, state: tuple[Transport, Endpoint, int]) -> None:
        self.transport, self._endpoint, self._count = state
        self.address = self._endpoint.address
        self._lock = Lock()
        self._batchers: dict[AbstractEventLoop | None, Batcher] = {}
        self._closed = False
        _all.add(self)

    def batcher(self) -> Batcher:
        """The batcher of the caller's loop."""
        loop = self.transport.loop()
        return self._batchers.get(loop) or self._add(loop)

    def next(self) -> Channel:
        """The channel whose turn it is, on the caller's loop."""
        return self.batcher().pool.next()

    async def close(self) -> None:
        """Cancels the calls of the caller's loop. Those of other loops run to their end."""
        with self._lock:
            batchers, self._batchers, self._closed = self._batchers, {}, True
        if batcher := batchers.get(self.transport.loop()):
            await batcher.pool.close()

    def _add(self, loop: AbstractEventLoop | None) -> Batcher:
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the client is closed")
            for ended in [each for each in self._batchers if each and each.is_closed()]:
                del self._batchers[ended]  # A channel closes when its last reference goes.
            pool = Pool(self.transport, self._endpoint, self._count)
            return self._batchers.setdefault(loop, Batcher(pool))

    def _leave_to_parent(self) -> None:
        _inherited.append(self._batchers)
        self._lock, self._batchers = Lock(), {}


_all: WeakSet[Channels] = WeakSet()
_inherited: list[Any] = []
"""In a forked child, the parent's connections. Even to close them would be to use them."""


def _after_fork() -> None:
    for channels in _all:
        channels._leave_to_parent()


os.register_at_fork(after_in_child=_after_fork)
