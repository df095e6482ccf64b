"""A gRPC call in progress. No other module reaches into grpcio's private state.

Its public API shows no call's peer before a handler runs, and its `cancel` gives the caller neither
a reason nor leave to retry.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property, partial
from time import monotonic
from typing import Any

import grpc
from grpc import _server

from nearfold.server.rpc.methods import calls_in
from nearfold.server.rpc.status import PUSHBACK_TRAILER, Failure


class Wait(Enum):
    """What a call is waiting for."""

    REQUEST = auto()
    READER = auto()
    MEMORY = auto()
    BUILD = auto()


class Call:
    """One call, from its headers to the last byte of its reply. Times are by `time.monotonic`."""

    context: grpc.ServicerContext
    has_slot = has_request = False
    started = waiting_since = 0.0
    wait = Wait.REQUEST
    size = 0
    """The bytes of the messages that it is working on."""
    failure: Failure | None = None
    """Why it was cut off."""

    def __init__(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """Takes what grpcio submits to an executor."""
        self.arrived = monotonic()
        self.run = partial(work, *arguments)
        self._event, self._core, self._state = arguments[1], arguments[1].call, arguments[2]

    @cached_property
    def weight(self) -> int:
        """How many places it takes in a queue."""
        name = self._event.call_details.method.decode().rpartition("/")[2]
        return calls_in(name, dict(self._event.invocation_metadata))[1]

    @cached_property
    def peer(self) -> str:
        """The caller's end of the connection, such as "ipv4:10.0.0.7:51234"."""
        return str(self._core.peer().decode())

    def is_wanted(self) -> bool:
        """Whether the caller still waits. `is_active` alone reports a deadline late."""
        return self.context.is_active() and self.context.time_remaining() > 0

    def on_end(self, callback: Callable[[], None]) -> None:
        if not self.context.add_callback(callback):
            callback()

    def cut_off(self, failure: Failure) -> None:
        """Ends the call from another thread: tells the caller why, and wakes the call's own."""
        self.failure, state = failure, self._state
        code, details = failure.code.value[0], failure.message.encode()
        with state.condition:
            if not failure.shed:  # A status would queue behind the reply that is not being read.
                self._core.cancel(code, details)
            elif self.context.is_active():
                self.context.set_trailing_metadata((PUSHBACK_TRAILER,))
                _server._abort(state, self._core, code, details)
                state.client = _server._CANCELLED  # Or grpcio would send a second status.
                state.condition.notify_all()
