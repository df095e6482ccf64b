"""What surrounds every call: its key, and its place in a queue.

A call is admitted or refused on its headers alone, before any of its request is read.
"""

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode

from nearfold.server.auth import NO_KEY, Keys, Right
from nearfold.server.config import Config
from nearfold.server.logs import current_call
from nearfold.server.rpc.admission import AtOnce, Lane
from nearfold.server.rpc.exchange import Exchange, Subscriber
from nearfold.server.rpc.memory import MemoryBudget
from nearfold.server.rpc.status import Failure, fail
from nearfold.server.rpc.transcoding import path_of

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_SHEDDING_SECONDS = 5.0  # The worker counts as overloaded for this long after it sheds a call.
_WARN_SECONDS = 10.0

_UNKNOWN_KEY = Failure(StatusCode.UNAUTHENTICATED, NO_KEY)
_READ_ONLY_KEY = Failure(
    StatusCode.PERMISSION_DENIED, "this API key is read-only; writing takes a full key"
)
_REPLICA = Failure(
    StatusCode.FAILED_PRECONDITION,
    "this server is a read-only replica; send writes and sessions to the primary",
)
_LOADING = Failure(StatusCode.UNAVAILABLE, "this replica is still loading its first snapshots")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Route:
    name: str
    right: Right
    lane: Lane
    handler: Handler


class Dispatcher(grpc.GenericRpcHandler):
    def __init__(self, config: Config, budget: MemoryBudget) -> None:
        self._budget = budget
        self.loading = bool(config.snapshots)
        self._keys = Keys(config)
        self._most = Right.READ if config.read_only else Right.WRITE
        self._routes: dict[str, _Route] = {}
        self._at_once = AtOnce()
        self._shed_at = self._warned_at = -math.inf

    def add(
        self, method: MethodDescriptor, answer: Callable[[Any], Any], right: Right, lane: Lane
    ) -> None:
        """`answer` maps a request, or an iterator of them, to a reply or an iterator of them."""
        exchange = self._exchange(method, answer, lane)
        handler: Handler
        if method.server_streaming:
            handler = grpc.stream_stream_rpc_method_handler(_run_by(lane, exchange.replies))
        else:
            handler = grpc.stream_unary_rpc_method_handler(_run_by(lane, exchange.reply))
        self._routes[path_of(method)] = _Route(method.name, right, lane, handler)

    def add_subscription(
        self,
        method: MethodDescriptor,
        subscribe: Callable[[Any, Subscriber], None],
        right: Right,
        lane: Lane,
    ) -> None:
        """Adds a stream that stays open, and holds no thread, after `subscribe` has returned."""
        exchange = self._exchange(method, subscribe, lane)
        behaviour = _run_by(lane, exchange.subscribe, experimental_non_blocking=True)
        handler: Handler = grpc.stream_stream_rpc_method_handler(behaviour)
        self._routes[path_of(method)] = _Route(method.name, right, lane, handler)

    def is_shedding(self) -> bool:
        return monotonic() - self._shed_at < _SHEDDING_SECONDS

    def service(self, details: grpc.HandlerCallDetails) -> "Handler | None":
        route = self._routes.get(details.method)
        if route is None:
            return None
        headers: dict[str, Any] = dict(details.invocation_metadata)
        current_call.set((monotonic(), headers))  # grpcio runs the handler in this same context.
        granted = self._keys.right_of(headers.get("authorization", ""))
        if route.right > granted:
            failure = _READ_ONLY_KEY if granted else _UNKNOWN_KEY
        elif route.right > self._most:
            failure = _REPLICA
        elif self.loading and route.right:
            failure = _LOADING
        elif route.lane.is_full():
            failure = self._shed(f"{route.lane.name} calls")
        else:
            return route.handler
        # As a streaming handler, it is called without waiting for a request.
        refuse = partial(_refuse, route.name, failure)
        return grpc.stream_unary_rpc_method_handler(_run_by(self._at_once, refuse))

    def _exchange(
        self, method: MethodDescriptor, answer: Callable[..., Any], lane: Lane
    ) -> Exchange:
        return Exchange(method, answer, lane, self._budget, self._shed)

    def _shed(self, what: str) -> Failure:
        self._shed_at = monotonic()
        if self._shed_at - self._warned_at >= _WARN_SECONDS:
            self._warned_at = self._shed_at
            _log.warning("overloaded: shedding %s", what)
        message = f"the server is overloaded with {what}; nothing was done, so try again"
        return Failure(StatusCode.RESOURCE_EXHAUSTED, message, shed=True)


def _refuse(name: str, failure: Failure, _: object, context: grpc.ServicerContext) -> NoReturn:
    fail(name, failure, context)


def _run_by(pool: ThreadPoolExecutor, behaviour: Callable[..., Any], **marks: bool) -> Any:
    """The behaviour, with the attributes that grpcio looks for."""
    marked = partial(behaviour)
    vars(marked).update(marks, experimental_thread_pool=pool)
    return marked
