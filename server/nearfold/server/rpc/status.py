"""How a call ends: its status, its line in the log, and its count in the metrics."""

import logging
from dataclasses import dataclass
from time import monotonic
from typing import NoReturn

import grpc
from grpc import StatusCode

from nearfold.index import errors
from nearfold.server.logs import REQUEST_ID, current_call, request_id
from nearfold.server.rpc.methods import calls_in
from nearfold.server.telemetry.prometheus import count_call
from nearfold.v1 import ERROR_REASON, REPLY_TOO_LARGE

PUSHBACK_TRAILER = ("grpc-retry-pushback-ms", "100")
MAX_MESSAGE_LENGTH = 600  # Escaped, it still fits the 8 KiB that clients accept in trailers.

_STATUS: dict[type[Exception], StatusCode] = {
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: StatusCode.NOT_FOUND,
    errors.AlreadyExistsError: StatusCode.ALREADY_EXISTS,
    errors.NotReadyError: StatusCode.FAILED_PRECONDITION,
    errors.DiskError: StatusCode.RESOURCE_EXHAUSTED,
    errors.DamagedError: StatusCode.DATA_LOSS,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.FencedError: StatusCode.ABORTED,
    errors.CancelledError: StatusCode.CANCELLED,
}
_SERVERS_FAULT = {StatusCode.INTERNAL, StatusCode.DATA_LOSS, StatusCode.RESOURCE_EXHAUSTED}
_SLOW_SECONDS = 1.0
_EARLY_SECONDS = 0.02  # A client gives up a little before the server's copy of its deadline.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """The status of a call that did not succeed."""

    code: StatusCode
    message: str
    shed: bool = False
    """Nothing was run, so the call is safe to repeat, whatever it does."""
    bug: Exception | None = None
    reason: str = ""
    http_status: int = 0
    """The HTTP status, where it is not the one that follows from `code`."""

    @property
    def label(self) -> str:
        """Its name in logs and metrics."""
        return "SHED" if self.shed else self.code.name


class RefusedError(Exception):
    """Ends the current call with `failure`."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def overloaded(what: str, outcome: str = "nothing was done") -> Failure:
    """The failure of a call that is shed because the server has too many of `what`."""
    message = f"the server is overloaded with {what}; {outcome}, so try again"
    return Failure(StatusCode.RESOURCE_EXHAUSTED, message, shed=True)


UNKNOWN_KEY = Failure(
    StatusCode.UNAUTHENTICATED,
    'this server needs a valid API key, sent as "authorization: Bearer KEY"',
)
READ_ONLY_KEY = Failure(
    StatusCode.PERMISSION_DENIED, "this API key is read-only; this call takes a full key"
)
READ_ONLY_SERVER = Failure(
    StatusCode.FAILED_PRECONDITION,
    "this server is a read-only replica; send writes and sessions to the primary",
)
LOADING = Failure(StatusCode.UNAVAILABLE, "this replica is still loading its first snapshots")
NO_REQUEST = Failure(StatusCode.UNIMPLEMENTED, "the call ended without a request")
SLOW_SENDER = overloaded("calls that wait for their callers, or for memory")
TOO_MANY_BUILDS = overloaded("calls that wait for builds", "the build goes on")
SLOW_READER = Failure(
    StatusCode.RESOURCE_EXHAUSTED,
    "the reply was read too slowly, and other calls needed the room that it held",
)


def failure_of(error: Exception, context: grpc.ServicerContext) -> Failure:
    """The status for an exception that ended a call."""
    if isinstance(error, RefusedError):
        return error.failure
    if isinstance(error, errors.CancelledError | grpc.RpcError):  # Or it left a stream half sent.
        late = context.time_remaining() < _EARLY_SECONDS
        return Failure(StatusCode.DEADLINE_EXCEEDED if late else StatusCode.CANCELLED, str(error))
    if isinstance(error, MemoryError):
        return Failure(StatusCode.RESOURCE_EXHAUSTED, "the server ran out of memory for this call")
    for kind in type(error).__mro__:
        if kind in _STATUS:
            reason = REPLY_TOO_LARGE if isinstance(error, errors.ReplyTooLargeError) else ""
            return Failure(_STATUS[kind], str(error)[:MAX_MESSAGE_LENGTH], reason=reason)
    message = f"the call met a bug; the server's log has it under {request_id(current_call.get())}"
    return Failure(StatusCode.INTERNAL, message, bug=error)


def record(method: str, failure: Failure | None = None, count: int = 1) -> None:
    """Counts and logs the end of the current call, or of `count` searches that it carries."""
    seconds, label = monotonic() - current_call.get()[0], failure.label if failure else "OK"
    count_call(method, label, seconds, count)
    if failure and not failure.shed:  # A line for each shed call would add to the overload.
        level = logging.ERROR if failure.code in _SERVERS_FAULT else logging.INFO
    else:
        level = logging.INFO if seconds >= _SLOW_SECONDS and not failure else logging.DEBUG
    if _log.isEnabledFor(level):
        fields: dict[str, object] = {
            "method": method,
            "status": label,
            "ms": round(1000 * seconds, 2),
        }
        fields |= {"count": count} if count > 1 else {}
        fields |= {"error": failure.message} if failure else {}
        _log.log(level, "call", extra={"fields": fields}, exc_info=failure.bug if failure else None)


def fail(method: str, failure: Failure, context: grpc.ServicerContext) -> NoReturn:
    """Counts and logs the current call, and aborts it."""
    call = current_call.get()
    method, count = calls_in(method, call[1])
    record(method, failure, count)
    trailers = [(REQUEST_ID, request_id(call))]
    if failure.reason:
        trailers.append((ERROR_REASON, failure.reason))
    if failure.shed:
        trailers.append(PUSHBACK_TRAILER)
    context.set_trailing_metadata(tuple(trailers))
    context.abort(failure.code, failure.message)
