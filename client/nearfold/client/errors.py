"""The errors that a call can raise, one for each gRPC status."""

from typing import Any

import grpc

from nearfold.v1 import ERROR_REASON
from nearfold.v1.search_pb2 import SearchError


class NearfoldError(Exception):
    """A failed call. `code` is its gRPC status."""

    code = grpc.StatusCode.UNKNOWN
    written = 0
    """For a write that the client had split: how many of its items were acknowledged first."""
    request_id: str | None = None
    """The call's id in the server's log. None if the server did not report the failure."""
    reason: str | None = None
    """A finer cause than `code`, where the server gives one: "REPLY_TOO_LARGE"."""


class InvalidArgumentError(NearfoldError, ValueError):
    """An argument is wrong, and nothing was changed."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class NotFoundError(NearfoldError):
    """A collection, alias, item or session does not exist."""

    code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(NearfoldError):
    """A collection or alias has that name, or an item has that id."""

    code = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(NearfoldError):
    """The call is valid, but not in the present state."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class ResourceExhaustedError(NearfoldError):
    """The server is too busy or out of room, and nothing was changed."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED
    retry_after: float | None = None
    """Seconds after which a busy server invites another try. None when waiting will not help."""


class UnauthenticatedError(NearfoldError):
    """The server needs an API key, and got none that it knows."""

    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(NearfoldError):
    """The API key does not allow this call."""

    code = grpc.StatusCode.PERMISSION_DENIED


class DataLossError(NearfoldError):
    """Stored data is damaged. The message names the file."""

    code = grpc.StatusCode.DATA_LOSS


class UnavailableError(NearfoldError):
    """The server cannot be reached, or a shard is down. A write may or may not have been made."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(NearfoldError):
    """The call timed out. A write may or may not have been made."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


_BY_CODE = {kind.code: kind for kind in NearfoldError.__subclasses__()}


class SearchFailure(grpc.RpcError):
    """The error of one search among many, in the form of a failed call."""

    def __init__(self, error: SearchError) -> None:
        self._error = error

    def code(self) -> grpc.StatusCode:
        return next(code for code in grpc.StatusCode if code.value[0] == self._error.code)

    def details(self) -> str:
        return self._error.message

    def trailing_metadata(self) -> Any:
        return ("x-request-id", self._error.request_id), (ERROR_REASON, self._error.reason or None)


def from_rpc(failure: Any, address: str) -> NearfoldError:
    """The error for a `grpc.RpcError`, with the details that the server's trailers give."""
    code, message = failure.code(), failure.details()
    trailers = dict(tuple(failure.trailing_metadata() or ()))
    request_id = trailers.get("x-request-id")  # Every failure that a server reports has one.
    if code is grpc.StatusCode.UNAVAILABLE and request_id is None:
        message = f"cannot reach Nearfold at {address}: {message}"
    error = _BY_CODE.get(code, NearfoldError)(message)
    error.code, error.request_id, error.reason = code, request_id, trailers.get(ERROR_REASON)
    pushback_ms = trailers.get("grpc-retry-pushback-ms", "")
    if isinstance(error, ResourceExhaustedError) and pushback_ms.isdecimal():
        error.retry_after = int(pushback_ms) / 1000
    return error
