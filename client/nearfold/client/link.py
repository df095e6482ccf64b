"""Makes calls to a server, with their deadlines and retries. Every call goes through here."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from nearfold.client.channels import Channels
from nearfold.client.errors import NearfoldError, from_rpc
from nearfold.client.fencing import this_process
from nearfold.client.inputs import as_seconds
from nearfold.client.results import Hits
from nearfold.client.retries import Backoff, was_never_sent
from nearfold.client.rpcs import REPEATABLE
from nearfold.v1.items_pb2 import Writer
from nearfold.v1.search_pb2 import SearchRequest, SearchResponse

_Result = TypeVar("_Result")
_Reply = TypeVar("_Reply", bound=Message)


class Link:
    """A client's deadline and retries, around its channels."""

    def __init__(self, channels: Channels, timeout: float | None, retry_for: float) -> None:
        self.channels, self.transport = channels, channels.transport
        self.timeout = None if timeout is None else as_seconds("timeout", timeout)
        self._retry_for = as_seconds("retry_for", retry_for)
        self._reached = False

    async def search(self, request: SearchRequest) -> Hits:
        """As `call`. The search may share its call with others that are waiting."""
        if request.relevant or request.irrelevant:  # Fitting to marks would hold those up.
            return Hits.of((await self.call(request, SearchResponse)).hits)
        attempt = partial(self.channels.batcher().search, request.SerializeToString())
        return await self._retrying(attempt, SearchResponse, self.timeout)

    async def call(self, request: Message | bytes, reply: type[_Reply]) -> _Reply:
        """Makes the call whose reply has this type, with retries, under the default deadline."""
        return await self.wait(request, reply, self.timeout)

    async def wait(
        self, request: Message | bytes, reply: type[_Reply], timeout: float | None
    ) -> _Reply:
        """As `call`, with its own deadline or none, for work that grows with the collection."""

        def attempt(left: float | None) -> Awaitable[_Reply]:
            return self.transport.result(self.channels.next().start(request, reply, left))

        timeout = None if timeout is None else as_seconds("timeout", timeout)
        return await self._retrying(attempt, reply, timeout)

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

        async def attempt(_: float | None) -> tuple[AsyncGenerator[_Reply, None], _Reply | None]:
            replies = self._replies(request, reply)
            return replies, await anext(replies, None)

        replies, answer = await self._retrying(attempt, reply, None)
        try:
            async with aclosing(replies):
                while answer is not None:
                    yield answer
                    answer = await anext(replies, None)
        except grpc.RpcError as failure:
            raise from_rpc(failure, self.channels.address) from None

    async def send(
        self, requests: Iterator[Message], reply: type[Message], timeout: float | None
    ) -> None:
        """Sends a stream of requests. It never retries, since an attempt uses them up."""
        try:
            await self.transport.result(self.channels.next().start(requests, reply, timeout))
        except grpc.RpcError as failure:
            raise from_rpc(failure, self.channels.address) from None

    async def _replies(self, request: Message, reply: type[_Reply]) -> AsyncGenerator[_Reply, None]:
        call = self.channels.next().start(request, reply, None)
        try:
            async for answer in self.transport.replies(call):
                yield answer
        finally:
            with suppress(RuntimeError):  # A stream that was dropped may outlive its loop.
                call.cancel()

    async def _retrying(
        self,
        attempt: Callable[[float | None], Awaitable[_Result]],
        reply: type[Message],
        timeout: float | None,
    ) -> _Result:
        deadline, backoff = None if timeout is None else time.monotonic() + timeout, None
        while True:
            try:
                answer = await attempt(timeout)
            except grpc.RpcError as failure:
                backoff = backoff or Backoff(self._retry_for, deadline)
                await self._recover(failure, reply, backoff)
                timeout = None if deadline is None else deadline - time.monotonic()
            else:
                self._reached = True
                return answer

    async def _recover(self, failure: Any, reply: type[Message], backoff: Backoff) -> None:
        """Waits until it is time for another attempt, or raises."""
        if failure.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            self._reached = True
        error = from_rpc(failure, self.channels.address)
        safe = reply in REPEATABLE or was_never_sent(failure.details())
        if (pause := backoff.pause_after(error, safe=safe, reached=self._reached)) is None:
            raise error from None
        await self.transport.sleep(pause)
