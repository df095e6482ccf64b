"""Takes each call from its headers to its status.

`Dispatcher` checks the key before any of the request is read. `_Handler` then runs on a thread of
the method's admission queue, where it reads the requests and sends the replies within the limits.
"""

import logging
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from nearfold.index.cancellation import cancellation_lag, checkpoint, only_while, while_waiting
from nearfold.index.errors import CancelledError
from nearfold.index.limits import memory_gate
from nearfold.server.auth import Keys, Right
from nearfold.server.config import Config
from nearfold.server.logs import current_call
from nearfold.server.rpc import status
from nearfold.server.rpc.admission import AdmissionQueue, InlineExecutor, running
from nearfold.server.rpc.call import Call, Wait
from nearfold.server.rpc.memory import MemoryBudget
from nearfold.server.rpc.methods import POLICIES, SEARCH_MANY, path_of
from nearfold.server.rpc.parsing import parse
from nearfold.server.rpc.status import RefusedError
from nearfold.server.rpc.watchdog import LARGE_REQUEST_BYTES, Watchdog

_SHEDDING_SECONDS = 5.0  # The worker counts as overloaded for this long after it sheds a call.
_WARN_SECONDS = 10.0
_MEMORY_WAIT_SECONDS = 30.0
_MEMORY_POLL_SECONDS = 0.01

_log = logging.getLogger(__name__)


class Dispatcher(grpc.GenericRpcHandler):
    """A worker's methods, with the queues and the memory budget that they share."""

    def __init__(self, config: Config) -> None:
        specs = {policy.queue for policy in POLICIES.values()}
        self.queues = {spec: AdmissionQueue(spec, config.max_queue) for spec in specs}
        self.budget = MemoryBudget()
        self.watchdog = Watchdog(self.queues.values(), self.budget)
        self.loading = bool(config.snapshots)
        self.inline = InlineExecutor()
        self._keys = Keys(config)
        self._highest_right = Right.READ if config.read_only else Right.WRITE
        self._routes: dict[str, tuple[str, Right, Any]] = {}
        self._shed_at = self._warned_at = -math.inf

    def add(
        self, method: MethodDescriptor, answer: Callable[..., Any], *, subscription: bool = False
    ) -> None:
        """Serves a method. `answer` maps a request, or an iterator of them, to its reply or stream.

        A `subscription` stays open with no thread. Its `answer` takes the request, a function that
        sends a reply, and `Call.on_end`.
        """
        right, spec = POLICIES[method.name]
        queue = self.queues[spec]
        handler = _Handler(method, answer, queue, self)
        route: Any
        # grpcio is told that all requests stream, so that it does not wait for them by itself.
        if method.server_streaming:
            run = handler.subscribe if subscription else handler.replies
            route = grpc.stream_stream_rpc_method_handler(_run_by(queue, run, subscription))
        else:
            route = grpc.stream_unary_rpc_method_handler(_run_by(queue, handler.reply))
        self._routes[path_of(method)] = method.name, right, route

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        """The handler for a call whose headers have just arrived, or one that refuses it."""
        if details.method not in self._routes:
            return None
        name, needed, route = self._routes[details.method]
        headers: dict[str, Any] = dict(details.invocation_metadata)
        current_call.set((monotonic(), headers))  # grpcio runs the handler in this same context.
        granted = self._keys.right_of(headers.get("authorization", ""))
        if needed > granted:
            failure = status.READ_ONLY_KEY if granted else status.UNKNOWN_KEY
        elif needed > self._highest_right:
            failure = status.READ_ONLY_SERVER
        elif self.loading and needed:
            failure = status.LOADING
        else:
            return route
        refuse = _run_by(self.inline, lambda _, context: status.fail(name, failure, context))
        return grpc.stream_unary_rpc_method_handler(refuse)

    def shed(self, what: str) -> NoReturn:
        """Refuses the current call, because the worker has too many of `what`."""
        self._shed_at = monotonic()
        if self._shed_at - self._warned_at >= _WARN_SECONDS:
            self._warned_at = self._shed_at
            _log.warning("overloaded: shedding %s", what)
        raise RefusedError(status.overloaded(what))

    def is_shedding(self) -> bool:
        return monotonic() - self._shed_at < _SHEDDING_SECONDS

    def busy_ports(self) -> set[int]:
        """The callers' ports of the TCP connections that the server owes an answer."""
        peers = (peer for queue in self.queues.values() for peer in queue.busy_peers())
        return {int(peer.rpartition(":")[2]) for peer in peers if peer.startswith("ip")}


def _run_by(pool: ThreadPoolExecutor, run: Callable[..., Any], non_blocking: bool = False) -> Any:
    """`run`, with the attributes by which grpcio chooses its executor."""
    marked = partial(run)
    vars(marked).update(experimental_thread_pool=pool, experimental_non_blocking=non_blocking)
    return marked


@dataclass(frozen=True)
class _Handler:
    """What grpcio runs for an admitted call: `reply`, `replies` or `subscribe`."""

    _method: MethodDescriptor
    _answer: Callable[..., Any]
    _queue: AdmissionQueue
    _dispatcher: Dispatcher

    def reply(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        with self._serving(context) as call:
            data: bytes = self._answer(self._read(call, incoming)).SerializeToString()
            self._dispatcher.budget.hold_to_end(call, len(data))
        return data

    def replies(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        budget, fetched = self._dispatcher.budget, 0
        with self._serving(context) as call:
            for message in self._answer(self._read(call, incoming)):
                data, fetched = message.SerializeToString(), call.size or fetched
                budget.sending(call, len(data), fetched)
                budget.release(call)
                with self._paused(call, Wait.READER):
                    try:
                        yield data
                    finally:
                        budget.sent(call)

    def subscribe(
        self, incoming: Iterator[bytes], context: grpc.ServicerContext, send: Callable[..., None]
    ) -> None:
        def send_message(message: Message) -> None:
            send(message.SerializeToString())  # Blocks for as long as the caller does not read.

        with self._serving(context) as call:
            request = self._read(call, incoming)
            self._dispatcher.budget.hold_to_end(call, call.size)
            with self._paused(call, Wait.READER):
                self._answer(request, send_message, call.on_end)

    @contextmanager
    def _serving(self, context: grpc.ServicerContext) -> Iterator[Call]:
        """Ties the engine's hooks to the call, and turns the block's outcome into its status."""
        call, name = running.call, self._method.name
        call.context = context
        memory_gate.set(partial(self._reserve, call))  # Each call has a context of its own.
        while_waiting.set(partial(self._paused, call, Wait.BUILD))
        cancellation_lag.set(self._dispatcher.watchdog.cancellation_lag)
        try:
            with only_while(call.is_wanted):
                yield call
        except GeneratorExit:  # grpcio drops the stream of a call that has ended.
            left = status.failure_of(CancelledError("the caller left in mid-stream"), context)
            with suppress(Exception):  # Nobody is left to catch the abort.
                status.fail(name, call.failure or left, context)
            raise
        except Exception as error:
            try:
                status.fail(name, call.failure or status.failure_of(error, context), context)
            finally:  # A frame that holds the error would form a cycle, and keep the request.
                error.__traceback__ = None
        finally:
            self._dispatcher.budget.release(call)
        if name != SEARCH_MANY:  # That records each of its searches.
            status.record(name)

    @contextmanager
    def _paused(self, call: Call, wait: Wait) -> Iterator[None]:
        """A block during which the call may be parked, or cut off."""
        self._queue.pause(call, wait)
        try:
            yield
        finally:
            self._queue.resume(call)
        if call.failure:
            raise RefusedError(call.failure)

    def _read(self, call: Call, incoming: Iterator[bytes]) -> Any:
        """The request, or an iterator of them."""
        spec = self._queue.spec
        if not call.has_slot or call.started - call.arrived > spec.max_wait:
            self._dispatcher.shed(f"{spec.name} calls")
        if self._method.client_streaming:
            return iter(partial(self._receive, call, incoming), None)
        if (request := self._receive(call, incoming)) is None:
            raise RefusedError(status.NO_REQUEST)
        return request

    def _receive(self, call: Call, incoming: Iterator[bytes]) -> Any:
        """The next request, or None after the last."""
        self._dispatcher.budget.release(call)
        with self._paused(call, Wait.REQUEST):
            data = next(incoming, None)
        checkpoint()
        if data is None:
            return None
        call.has_request, call.size = True, len(data)
        self._wait_for_memory(call)  # With its slot, so that no more requests are read meanwhile.
        if call.size >= LARGE_REQUEST_BYTES:
            self._queue.large_request_at = monotonic()
        return parse(GetMessageClass(self._method.input_type), data)

    def _reserve(self, call: Call, size: int) -> None:
        call.size += size
        if not self._dispatcher.budget.grant(call):
            with self._paused(call, Wait.MEMORY):
                self._wait_for_memory(call)

    def _wait_for_memory(self, call: Call) -> None:
        give_up = monotonic() + _MEMORY_WAIT_SECONDS
        while not self._dispatcher.budget.grant(call):
            checkpoint()
            if monotonic() > give_up:
                self._dispatcher.shed("large messages")
            sleep(_MEMORY_POLL_SECONDS)
