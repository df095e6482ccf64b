"""How a call ends: its status, its line in the log, and its count in the metrics."""

import logging
from dataclasses import dataclass
from time import monotonic
from typing import NoReturn

import grpc
from grpc import StatusCode

from nearfold.index import errors
from nearfold.server.logs import REQUEST_ID, current_call, request_id
from nearfold.server.telemetry.prometheus import count_call
from nearfold.v1 import ERROR_REASON, REPLY_TOO_LARGE

RETRY_PUSHBACK = "grpc-retry-pushback-ms"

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
_LONGEST_MESSAGE = 600  # Escaped, it still fits the 8 KiB that clients accept in trailers.
_PUSHBACK_MS = 100
_SLOW_SECONDS = 1.0
_EARLY_SECONDS = 0.02  # A client gives up a little before the server's copy of its deadline.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    code: StatusCode
    message: str
    shed: bool = False
    """Nothing was run, so the call is safe to repeat, whatever it does."""
    bug: Exception | None = None
    reason: str = ""


def failure_of(error: Exception, context: grpc.ServicerContext) -> Failure:
    if isinstance(error, errors.CancelledError | grpc.RpcError):  # Or it left a stream half sent.
        late = context.time_remaining() < _EARLY_SECONDS
        return Failure(StatusCode.DEADLINE_EXCEEDED if late else StatusCode.CANCELLED, str(error))
    if isinstance(error, MemoryError):
        return Failure(StatusCode.RESOURCE_EXHAUSTED, "the server ran out of memory for this call")
    for kind in type(error).__mro__:
        if kind in _STATUS:
            reason = REPLY_TOO_LARGE if isinstance(error, errors.ReplyTooLargeError) else ""
            return Failure(_STATUS[kind], str(error)[:_LONGEST_MESSAGE], reason=reason)
    message = f"the call met a bug; the server's log has it under {request_id(current_call.get())}"
    return Failure(StatusCode.INTERNAL, message, bug=error)


def succeed(method: str, arrived: float) -> None:
    seconds = monotonic() - arrived
    count_call(method, "OK", seconds)
    level = logging.INFO if seconds >= _SLOW_SECONDS else logging.DEBUG
    if _log.isEnabledFor(level):
        _log.log(level, "call", extra={"fields": _fields(method, "OK", seconds)})


def fail(method: str, failure: Failure, context: grpc.ServicerContext) -> NoReturn:
    call = current_call.get()
    seconds, status = monotonic() - call[0], "SHED" if failure.shed else failure.code.name
    count_call(method, status, seconds)
    trailers = [(REQUEST_ID, request_id(call))]
    if failure.reason:
        trailers.append((ERROR_REASON, failure.reason))
    if failure.shed:
        level = logging.DEBUG  # A line for each would add to the overload.
        trailers.append((RETRY_PUSHBACK, str(_PUSHBACK_MS)))
    else:
        level = logging.ERROR if failure.code in _SERVERS_FAULT else logging.INFO
    fields = _fields(method, status, seconds) | {"error": failure.message}
    _log.log(level, "call", extra={"fields": fields}, exc_info=failure.bug)
    context.set_trailing_metadata(tuple(trailers))
    context.abort(failure.code, failure.message)


def _fields(method: str, status: str, seconds: float) -> dict[str, object]:
    return {"method": method, "status": status, "ms": round(1000 * seconds, 2)}
