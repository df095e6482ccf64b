"""How calls reach the shard hosts and the catalog, whatever processes those live in."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Concatenate, Generic, ParamSpec

from nearfold.index.cancellation import checkpoint, only_while
from nearfold.index.errors import EngineError, UnavailableError
from nearfold.index.limits import memory_gate
from nearfold.index.sharding.transport import SHORT, RequestPolicy, T
from nearfold.server.cluster.placement import ShardLocation

LARGE_REPLY_BYTES = 4 << 20
_LARGE_REPLIES_AT_ONCE = 2  # In one host. The others wait before they fetch.
_POLL_SECONDS = 0.05
_P = ParamSpec("_P")

Address = ShardLocation | None
"""A shard host, or None for the catalog."""


@dataclass(frozen=True)
class RemoteCall(Generic[T]):
    """A method of `ShardHost` or `ClusterCatalog`, with plain values for its arguments."""

    method: Callable[..., T]
    arguments: tuple[object, ...]
    policy: RequestPolicy = SHORT

    def under(self, policy: RequestPolicy) -> "RemoteCall[T]":
        return replace(self, policy=policy)


def remote(
    method: Callable[Concatenate[Any, _P], T], *args: _P.args, **_: _P.kwargs
) -> RemoteCall[T]:
    """A `RemoteCall` whose arguments, all positional, are type-checked against the method."""
    return RemoteCall(method, args)


class Receiver:
    """The far end of calls to one object, which bounds their time and their replies' memory.

    It makes the object on first use, so that a failure to make it is an answer like any other.
    """

    def __init__(self, make: Callable[[], object]) -> None:
        self._make = make
        self._target: object = None
        self._making = threading.Lock()
        self._large_replies = threading.Semaphore(_LARGE_REPLIES_AT_ONCE)

    @contextmanager
    def answering(
        self, sent: RemoteCall[T], wanted: Callable[[], bool]
    ) -> Iterator[tuple[int, object]]:
        """Runs the call. The block gets the reply's size, and the reply or the `EngineError`."""
        size, deadline = 0, time.monotonic() + sent.policy.timeout

        def reserve(more: int) -> None:
            nonlocal size
            size += more
            if size - more <= LARGE_REPLY_BYTES < size:
                while not self._large_replies.acquire(timeout=_POLL_SECONDS):
                    checkpoint()
                held.callback(self._large_replies.release)

        with ExitStack() as held, only_while(lambda: wanted() and time.monotonic() < deadline):
            held.callback(memory_gate.reset, memory_gate.set(reserve))
            try:
                reply: object = sent.method(self._target or self._made(), *sent.arguments)
            except EngineError as error:
                size, reply = 0, error
            yield size, reply

    def _made(self) -> object:
        with self._making:
            try:
                self._target = self._target or self._make()
            except (EngineError, OSError) as error:
                raise UnavailableError(str(error)) from None
        return self._target


class Cluster(ABC):
    """A connection to the catalog and to every shard host."""

    @abstractmethod
    def attempt(self, calls: Sequence[tuple[Address, RemoteCall[T]]]) -> list[T | EngineError]:
        """Sends each call at most once, and gives each one's result or failure.

        A reply counts against the caller's memory budget before it enters this process.
        """

    @abstractmethod
    def live_nodes(self) -> set[str]:
        """The names of the nodes that can hold shards, and are up."""

    def ask(self, address: Address, sent: RemoteCall[T]) -> T:
        (outcome,) = self.attempt([(address, sent)])
        if isinstance(outcome, EngineError):
            raise outcome
        return outcome
