"""An admitted call's messages: reading its requests and sending its replies, within the limits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from nearfold.index.cancellation import checkpoint, only_while, while_waiting
from nearfold.index.errors import CancelledError
from nearfold.index.limits import memory_gate
from nearfold.server.logs import current_call
from nearfold.server.rpc.admission import Lane, running
from nearfold.server.rpc.calls import Call, RefusedError, Wait
from nearfold.server.rpc.memory import SMALL_BYTES, MemoryBudget
from nearfold.server.rpc.parsing import parse
from nearfold.server.rpc.status import Failure, fail, failure_of, succeed
from nearfold.server.rpc.watchdog import LARGE_REQUEST_BYTES

_MEMORY_WAIT_SECONDS = 30.0
_MEMORY_POLL_SECONDS = 0.01
_NO_REQUEST = Failure(StatusCode.UNIMPLEMENTED, "the call ended without a request")


@dataclass(frozen=True)
class Subscriber:
    """The caller of a stream that holds no thread between its messages."""

    _context: grpc.ServicerContext
    _send: Callable[[bytes], None]

    def send(self, message: Message) -> None:
        """Blocks for as long as the caller does not read."""
        self._send(message.SerializeToString())

    def on_end(self, callback: Callable[[], None]) -> None:
        _on_end(self._context, callback)


class Exchange:
    """The behaviours that grpcio runs for one method, on the threads of its lane.

    grpcio takes each for one whose requests stream, so that it does not wait for them by itself.
    """

    def __init__(
        self,
        method: MethodDescriptor,
        answer: Callable[..., Any],
        lane: Lane,
        budget: MemoryBudget,
        shed: Callable[[str], Failure],
    ) -> None:
        self._name, self._streams_in = method.name, method.client_streaming
        self._kind = GetMessageClass(method.input_type)
        self._answer, self._lane, self._budget, self._shed = answer, lane, budget, shed

    def reply(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        call = self._begin(context)
        try:
            with only_while(context.is_active):
                written: bytes = self._answer(self._read(call, incoming)).SerializeToString()
            self._hold(call, len(written))
        except Exception as error:
            self._fail(call, error)
        finally:
            self._budget.release(call)
        succeed(self._name, current_call.get()[0])
        return written

    def replies(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        call, fetched = self._begin(context), 0
        try:
            with only_while(context.is_active):
                for message in self._answer(self._read(call, incoming)):
                    written, fetched = message.SerializeToString(), call.size or fetched
                    self._budget.sending(call, len(written), fetched)
                    self._budget.release(call)
                    self._lane.pause(call, Wait.READER)
                    try:
                        yield written
                    finally:
                        self._budget.sent(call)
                        self._lane.resume(call)
        except GeneratorExit:  # grpcio drops the stream of a call that has ended.
            with suppress(Exception):  # Nobody is left to catch the abort.
                self._fail(call, CancelledError("the caller left before the stream ended"))
            raise
        except Exception as error:
            self._fail(call, error)
        finally:
            self._budget.release(call)
        succeed(self._name, current_call.get()[0])

    def subscribe(
        self,
        incoming: Iterator[bytes],
        context: grpc.ServicerContext,
        send: Callable[[bytes], None],
    ) -> None:
        call = self._begin(context)
        try:
            with only_while(context.is_active):
                request = self._read(call, incoming)
            self._hold(call, call.size)
            self._lane.pause(call, Wait.READER)
            try:
                self._answer(request, Subscriber(context, send))
            finally:
                self._lane.resume(call)
        except Exception as error:
            self._fail(call, error)
        finally:
            self._budget.release(call)
        succeed(self._name, current_call.get()[0])

    def _begin(self, context: grpc.ServicerContext) -> Call:
        call = running.call
        call.context = context
        memory_gate.set(partial(self._reserve, call))  # Each call has variables of its own.
        while_waiting.set(partial(self._paused, call, Wait.BUILD))
        return call

    @contextmanager
    def _paused(self, call: Call, wait: Wait) -> Iterator[None]:
        """A block during which the call may lose its slot, or be cut off."""
        self._lane.pause(call, wait)
        try:
            yield
        finally:
            self._lane.resume(call)
        if call.failure:
            raise RefusedError(call.failure)

    def _read(self, call: Call, incoming: Iterator[bytes]) -> Any:
        """The request, or an iterator of them."""
        if call.started - call.arrived > self._lane.patience:  # So no backlog outlasts it.
            raise RefusedError(self._shed(f"{self._lane.name} calls"))
        if self._streams_in:
            return iter(partial(self._receive, call, incoming), None)
        request = self._receive(call, incoming)
        if request is None:
            raise RefusedError(_NO_REQUEST)
        return request

    def _receive(self, call: Call, incoming: Iterator[bytes]) -> Any:
        """The next request, or None after the last."""
        self._budget.release(call)
        self._lane.pause(call, Wait.REQUEST)
        try:
            data = next(incoming, None)
        finally:
            self._lane.resume(call)
        if call.failure:
            raise RefusedError(call.failure)
        if data is None:
            checkpoint()
            return None
        call.has_request, call.size = True, len(data)
        if call.size > SMALL_BYTES and not self._budget.grant(call):
            self._wait_for_memory(call)  # With its slot, so that no more requests are read.
        if call.size >= LARGE_REQUEST_BYTES:
            self._lane.large_request_at = time.monotonic()
        return parse(self._kind, data)

    def _reserve(self, call: Call, size: int) -> None:
        call.size += size
        if call.size > SMALL_BYTES and not self._budget.grant(call):
            with self._paused(call, Wait.MEMORY):
                self._wait_for_memory(call)

    def _wait_for_memory(self, call: Call) -> None:
        give_up = time.monotonic() + _MEMORY_WAIT_SECONDS
        while not self._budget.grant(call):
            checkpoint()
            if time.monotonic() > give_up:
                raise RefusedError(self._shed("large messages"))
            time.sleep(_MEMORY_POLL_SECONDS)

    def _hold(self, call: Call, size: int) -> None:
        """Counts memory that stays in use, with no thread, until the call is over."""
        self._budget.sending(call, size)
        _on_end(call.context, partial(self._budget.sent, call))

    def _fail(self, call: Call, error: Exception) -> NoReturn:
        failure = error.failure if isinstance(error, RefusedError) else call.failure
        fail(self._name, failure or failure_of(error, call.context), call.context)


def _on_end(context: grpc.ServicerContext, callback: Callable[[], None]) -> None:
    if not context.add_callback(callback):
        callback()
