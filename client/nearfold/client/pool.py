"""A client's connections to a server, and which of them the next call takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from threading import Lock
from typing import Any

import grpc
from google.protobuf.message import Message

from nearfold.client.addresses import is_loopback
from nearfold.client.errors import FailedPreconditionError, InvalidArgumentError
from nearfold.client.inputs import as_int, as_text
from nearfold.client.rpcs import stubs_on
from nearfold.client.tls import Tls
from nearfold.client.transports import Transport
from nearfold.v1.search_pb2 import SearchManyResponse

_PROBE_SECONDS = 1.0
_TRIES_PER_WORKER = 8  # A connection reaches a random worker. These miss one about once in 3,000.
_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),  # The server bounds its replies.
    ("grpc.use_local_subchannel_pool", 1),  # Or all channels would share one connection.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Ends a call that has no deadline if its server vanishes. Servers allow a ping in 5 minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.http2.max_pings_without_data", 0),
]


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


class Channels:
    """They open on first use, so after a fork or in a running event loop.

    Concurrent searches add one for each worker of the server that has none.
    """

    def __init__(
        self, transport: Transport, address: str, api_key: str | None, tls: bool | Tls, count: int
    ) -> None:
        if "://" in as_text("address", address) and address.startswith("http"):
            raise InvalidArgumentError(f"address is {address!r}; give HOST:PORT, and tls= for TLS")
        if not isinstance(tls, bool | Tls):
            raise InvalidArgumentError("tls must be True, False or a Tls")
        if as_int("connections", count) < 1:
            raise InvalidArgumentError(f"connections is {count}; it must be at least 1")
        self.transport, self.address, self._count = transport, address, count
        self.workers = 1
        """How many workers the connections are known to reach."""
        self._tls = Tls() if tls is True else tls or None
        self._credentials = self._tls.credentials() if self._tls else None
        self._metadata = _authorization(api_key)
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
        """If a worker has no connection, opens one more, and keeps it if it leads to such a one."""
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
        module, options = self.transport.channels, _OPTIONS
        if is_loopback(self.address):  # A proxy would get the key, and reach its own machine.
            options = [*options, ("grpc.enable_http_proxy", 0)]
        if self._tls is None:
            return Channel(module.insecure_channel(self.address, options), self._metadata)
        if self._tls.server_name:
            options = [*options, ("grpc.ssl_target_name_override", self._tls.server_name)]
        return Channel(
            module.secure_channel(self.address, self._credentials, options), self._metadata
        )


def _authorization(api_key: str | None) -> tuple[tuple[str, str], ...]:
    key = os.environ.get("NEARFOLD_API_KEY", "") if api_key is None else api_key
    # A key read from a file often ends in a newline. No message may show the key.
    if not isinstance(key, str) or not (key.isascii() and key.strip().isprintable()):
        raise InvalidArgumentError("api_key must be a string of printable ASCII characters")
    return (("authorization", f"Bearer {key.strip()}"),) if key.strip() else ()
