"""What a call can raise."""

from typing import Any

import grpc


class NearfoldError(Exception):
    """A failed call. `code` is its gRPC status."""

    code = grpc.StatusCode.UNKNOWN
    written = 0
    """For a write that the client had split: how many of its items were acknowledged first."""
    request_id: str | None = None
    """What the server's log calls this call, if it came that far."""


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


def from_rpc(failure: Any, address: str) -> NearfoldError:
    """`failure` is a `grpc.RpcError`."""
    code, message = failure.code(), failure.details()
    request_id = _trailer(failure, "x-request-id")  # Every failure that a server reports has one.
    if code is grpc.StatusCode.UNAVAILABLE and request_id is None:
        message = f"cannot reach Nearfold at {address}: {message}"
    error = _BY_CODE.get(code, NearfoldError)(message)
    error.code, error.request_id = code, request_id
    if isinstance(error, ResourceExhaustedError):
        error.retry_after = pushback_seconds(failure)
    return error


def pushback_seconds(failure: Any) -> float | None:
    """How long a server that shed the call asks for. None if the call was not shed."""
    milliseconds = _trailer(failure, "grpc-retry-pushback-ms") or ""
    return int(milliseconds) / 1000 if milliseconds.isdecimal() else None


def _trailer(failure: Any, name: str) -> str | None:
    return next((value for key, value in failure.trailing_metadata() or () if key == name), None)
