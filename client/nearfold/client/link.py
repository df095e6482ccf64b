"""The connections to a server. Every call goes through them."""

import os
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import suppress
from itertools import cycle
from threading import Lock
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from nearfold.client.addresses import is_loopback
from nearfold.client.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NearfoldError,
    from_rpc,
)
from nearfold.client.fencing import this_process
from nearfold.client.inputs import as_int, as_seconds, as_text
from nearfold.client.retries import Backoff, was_never_sent
from nearfold.client.rpcs import REPEATABLE, stubs_on
from nearfold.client.tls import Tls
from nearfold.client.transports import Transport
from nearfold.v1.items_pb2 import Writer

_Reply = TypeVar("_Reply", bound=Message)
_Calls = dict[type[Message], Any]

_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", -1),  # The server bounds its replies.
    ("grpc.use_local_subchannel_pool", 1),  # Or all channels would share one connection.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Ends a call that has no deadline if its server vanishes. Servers allow a ping in 5 minutes.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Link:
    """A client's channels. They open on first use, so after a fork or in a running event loop."""

    def __init__(
        self,
        transport: Transport,
        address: str,
        api_key: str | None,
        tls: bool | Tls,
        connections: int,
        timeout: float | None,
        retry_for: float,
    ) -> None:
        if "://" in as_text("address", address) and address.startswith("http"):
            raise InvalidArgumentError(f"address is {address!r}; give HOST:PORT, and tls= for TLS")
        if not isinstance(tls, bool | Tls):
            raise InvalidArgumentError("tls must be True, False or a Tls")
        if as_int("connections", connections) < 1:
            raise InvalidArgumentError(f"connections is {connections}; it must be at least 1")
        self.transport = transport
        self.timeout = None if timeout is None else as_seconds("timeout", timeout)
        self._address = address
        self._tls = Tls() if tls is True else tls or None
        self._credentials = self._tls.credentials() if self._tls else None
        self._metadata = _authorization(api_key)
        self._connections = connections
        self._retry_for = as_seconds("retry_for", retry_for)
        self._opening = Lock()
        self._channels: list[Any] = []
        self._round_robin: Iterator[_Calls] | None = None
        self._reached = self._closed = False

    async def call(self, request: Message | bytes, reply: type[_Reply]) -> _Reply:
        """Makes the call whose reply has this type, with retries, under the default deadline."""
        return await self.wait(request, reply, self.timeout)

    async def wait(
        self, request: Message | bytes, reply: type[_Reply], timeout: float | None
    ) -> _Reply:
        """As `call`, with its own deadline or none, for work that grows with the collection."""
        deadline = None if timeout is None else time.monotonic() + as_seconds("timeout", timeout)
        backoff = None
        while True:
            try:
                answer: _Reply = await self.transport.result(self._start(request, reply, timeout))
            except grpc.RpcError as failure:
                backoff = backoff or Backoff(self._retry_for, deadline)
                await self._recover(failure, reply, backoff)
                timeout = None if deadline is None else deadline - time.monotonic()
            else:
                self._reached = True
                return answer

    async def write(
        self, request: Callable[[Writer], Message | bytes], reply: type[_Reply]
    ) -> _Reply:
        """As `call`, for a write. If it fails, it never lands after a later one of this process."""
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        while True:
            writes = this_process.writes
            try:
                with writes.sending() as writer:
                    data = request(writer)
                    left = None if deadline is None else max(0.0, deadline - time.monotonic())
                    return await self.wait(data, reply, left)
            except NearfoldError as error:
                if error.code is not grpc.StatusCode.ABORTED or error.request_id is None:
                    raise
            # This process spares every write that it awaits, so a clone of it has used its id.
            if this_process.writes is writes:
                this_process.begin_anew()

    async def stream(self, request: Message, reply: type[_Reply]) -> AsyncGenerator[_Reply, None]:
        """Yields a call's replies. It retries only until the first, so that none comes twice."""
        backoff, begun = None, False
        while True:
            call = self._start(request, reply, None)
            try:
                async for answer in self.transport.replies(call):
                    self._reached = begun = True
                    yield answer
                return
            except grpc.RpcError as failure:
                if begun:
                    raise from_rpc(failure, self._address) from None
                backoff = backoff or Backoff(self._retry_for, None)
                await self._recover(failure, reply, backoff)
            finally:
                with suppress(RuntimeError):  # A stream that was dropped may outlive its loop.
                    call.cancel()

    async def send(
        self, requests: Iterator[Message], reply: type[Message], timeout: float | None
    ) -> None:
        """Sends a stream of requests. It never retries, since an attempt uses them up."""
        try:
            await self.transport.result(self._start(requests, reply, timeout))
        except grpc.RpcError as failure:
            raise from_rpc(failure, self._address) from None

    async def close(self) -> None:
        with self._opening:
            channels, self._channels, self._round_robin, self._closed = (
                self._channels,
                [],
                None,
                True,
            )
        for channel in channels:
            await self.transport.result(channel.close())

    def _start(self, request: object, reply: type[Message], timeout: float | None) -> Any:
        calls = next(self._round_robin or self._open())
        return calls[reply](request, timeout=timeout, metadata=self._metadata)

    async def _recover(self, failure: Any, reply: type[Message], backoff: Backoff) -> None:
        """Waits until it is time for another attempt, or raises."""
        if failure.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            self._reached = True
        error = from_rpc(failure, self._address)
        safe = reply in REPEATABLE or was_never_sent(failure.details())
        if (pause := backoff.pause_after(error, safe=safe, reached=self._reached)) is None:
            raise error from None
        await self.transport.sleep(pause)

    def _open(self) -> Iterator[_Calls]:
        with self._opening:
            if self._closed:
                raise FailedPreconditionError("the client is closed")
            if self._round_robin is None:
                self._channels = [self._channel() for _ in range(self._connections)]
                self._round_robin = cycle([stubs_on(channel) for channel in self._channels])
            return self._round_robin

    def _channel(self) -> Any:
        channels, options = self.transport.channels, _OPTIONS
        if is_loopback(self._address):  # A proxy would get the key, and reach its own machine.
            options = [*options, ("grpc.enable_http_proxy", 0)]
        if self._tls is None:
            return channels.insecure_channel(self._address, options)
        if self._tls.server_name:
            options = [*options, ("grpc.ssl_target_name_override", self._tls.server_name)]
        return channels.secure_channel(self._address, self._credentials, options)


def _authorization(api_key: str | None) -> tuple[tuple[str, str], ...] | None:
    key = os.environ.get("NEARFOLD_API_KEY", "") if api_key is None else api_key
    # A key read from a file often ends in a newline. No message may show the key.
    if not isinstance(key, str) or not (key.isascii() and key.strip().isprintable()):
        raise InvalidArgumentError("api_key must be a string of printable ASCII characters")
    return (("authorization", f"Bearer {key.strip()}"),) if key.strip() else None
