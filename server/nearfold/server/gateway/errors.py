"""Failures over HTTP: one JSON form, with the gRPC code and the matching HTTP status."""

import logging
from time import monotonic

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from grpc import StatusCode

from nearfold.server.logs import current_call
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.server.rpc.status import PUSHBACK_TRAILER, Failure, RefusedError
from nearfold.server.telemetry.prometheus import count_call

_NAMES = {path_of(method): method.name for method in all_methods()}
_HTTP_STATUS = {  # As in google/rpc/code.proto. The rest are 500.
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}

_log = logging.getLogger(__name__)


def refusal(code: StatusCode, message: str, http_status: int = 0) -> RefusedError:
    return RefusedError(Failure(code, message, http_status=http_status))


@web.middleware
async def failures_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Writes every failure in one form, and logs and counts those that no worker has seen."""
    current_call.set((arrived := monotonic(), request.headers))
    try:
        return await handler(request)
    except grpc.aio.AioRpcError as error:
        shed = error.trailing_metadata().get(PUSHBACK_TRAILER[0]) is not None
        return _response(Failure(error.code(), error.details() or "", shed))
    except web.HTTPException as error:
        message = "there is no such call; use POST /nearfold.v1.SERVICE/METHOD"
        failure = Failure(StatusCode.UNIMPLEMENTED, message, http_status=error.status)
    except RefusedError as error:
        failure = error.failure
        fields = {"path": request.path, "status": _status(failure), "error": failure.message}
        _log.info("refused", extra={"fields": fields})
    if name := _NAMES.get(request.path):
        count_call(name, failure.label, monotonic() - arrived)
    return _response(failure)


def _status(failure: Failure) -> int:
    return failure.http_status or _HTTP_STATUS.get(failure.code, 500)


def _response(failure: Failure) -> web.Response:
    headers = {"Retry-After": "1"} if failure.shed else {}
    if failure.code is StatusCode.UNAUTHENTICATED:
        headers["WWW-Authenticate"] = "Bearer"
    body = {"code": failure.code.name, "message": failure.message}
    return web.json_response(body, status=_status(failure), headers=headers)
