"""A pool of connections to a server, and which of them the next call takes."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from threading import Lock
from typing import Any

import grpc
from google.protobuf.message import Message

from nearfold.client.endpoint import Endpoint
from nearfold.client.errors import FailedPreconditionError
from nearfold.client.rpcs import stubs_on
from nearfold.client.transports import Transport
from nearfold.v1.search_pb2 import SearchManyResponse

_PROBE_SECONDS = 1.0
_TRIES_PER_WORKER = 8  # A connection reaches a random worker. These miss one about once in 3,000.


class Channel:
    """One connection. `worker` is the one that it led to when it last said."""

    def __init__(self, channel: Any, metadata: tuple[tuple[str, str], ...]) -> None:
        self.close, self._stubs, self._metadata = channel.close, stubs_on(channel), metadata
        self.worker: int | None = None

    def start(
        self,
        request: object,
        reply: type[Message],
        timeout: float | None,
        *headers: tuple[str, str],
    ) -> Any:
        """Starts the call whose reply has this type."""
        return self._stubs[reply](
            request, timeout=timeout, metadata=self._metadata + headers or None
        )


class Pool:
    """Connections that open on first use.

    Concurrent searches add one for each worker of the server that has none.
    """

    def __init__(self, transport: Transport, endpoint: Endpoint, count: int) -> None:
        self.transport, self._endpoint, self._count = transport, endpoint, count
        self.workers = 1
        """How many workers the connections are known to reach."""
        self._lock = Lock()
        self._open: list[Channel] = []
        self._rotation: Iterator[Channel] | None = None
        self._closed = False
        self._server_workers = self._tries = 0

    def next(self) -> Channel:
        if rotation := self._rotation:
            return next(rotation)
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the client is closed")
            self._open = self._open or [self._connect() for _ in range(self._count)]
            return next(self._rotate())

    def note_worker(self, channel: Channel, reply: SearchManyResponse) -> None:
        """Learns which worker a connection leads to, and how many the server has."""
        if channel.worker != reply.worker:
            with self._lock:
                channel.worker, self._server_workers = reply.worker, reply.workers
                if not self._closed:
                    self._rotate()

    async def seek_worker(self) -> None:
        """Tries once to connect to a worker that the pool does not reach yet.

        The server's kernel picks the worker, so a connection that duplicates another is closed.
        """
        if self.workers >= self._server_workers:
            return
        with self._lock:
            if self._closed or self._tries >= _TRIES_PER_WORKER * self._server_workers:
                return
            self._tries += 1
            channel = self._connect()
        try:
            with suppress(grpc.RpcError):
                call = channel.start(b"", SearchManyResponse, _PROBE_SECONDS)
                channel.worker = (await self.transport.result(call)).worker
                with self._lock:
                    if not self._closed and all(it.worker != channel.worker for it in self._open):
                        self._open.append(channel)
                        self._rotate()
        finally:
            if channel not in self._open:
                await self.transport.result(channel.close())

    async def close(self) -> None:
        with self._lock:
            channels, self._open, self._rotation, self._closed = self._open, [], None, True
        for channel in channels:
            await self.transport.result(channel.close())

    def _rotate(self) -> Iterator[Channel]:
        """Workers take turns, and each one's turns go round its connections."""
        by_worker: dict[object, list[Channel]] = {}
        for channel in self._open:
            key = channel if channel.worker is None else channel.worker
            by_worker.setdefault(key, []).append(channel)
        self.workers = max(1, len({channel.worker for channel in self._open} - {None}))
        turns, groups = range(max(map(len, by_worker.values()))), by_worker.values()
        self._rotation = cycle([group[turn % len(group)] for turn in turns for group in groups])
        return self._rotation

    def _connect(self) -> Channel:
        return Channel(self._endpoint.connect(self.transport.channels), self._endpoint.metadata)
