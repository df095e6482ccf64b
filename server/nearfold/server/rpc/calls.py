"""A gRPC call in progress, and how another thread ends it.

grpcio's public `cancel` gives the caller no reason and no leave to retry. So this module, and no
other, reaches into its server's private state.
"""

from enum import Enum, auto
from typing import Any

import grpc
from grpc import _server

from nearfold.server.rpc.status import RETRY_PUSHBACK, Failure

_PUSHBACK = ((RETRY_PUSHBACK, "100"),)


class Wait(Enum):
    """What a call is waiting for."""

    REQUEST = auto()
    READER = auto()
    MEMORY = auto()
    BUILD = auto()


class RefusedError(Exception):
    """Ends the current call with `failure`."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Call:
    """One call, from its headers to the last byte of its reply. Times are by `time.monotonic`."""

    context: grpc.ServicerContext
    has_slot = False
    started = 0.0
    """When it left the queue."""
    wait = Wait.REQUEST
    waiting_since = 0.0
    has_request = False
    size = 0
    """The bytes of the messages that it is working on."""
    failure: Failure | None = None
    """Why it is being cut off."""

    def __init__(self, arrived: float) -> None:
        self.arrived = arrived

    def cut_off(self, failure: Failure) -> None:
        """Tells the caller why, frees gRPC's buffers and wakes the call's thread, if it has one."""
        self.failure = failure
        context: Any = self.context
        state, core = context._state, context._rpc_event.call
        code, details = failure.code.value[0], failure.message.encode()
        with state.condition:
            if failure.shed and context.is_active():
                context.set_trailing_metadata(_PUSHBACK)
                _server._abort(state, core, code, details)
                state.client = _server._CANCELLED  # Or grpcio would send a second status.
                state.condition.notify_all()
            elif not failure.shed:  # A status would queue behind the reply that is not being read.
                core.cancel(code, details)
