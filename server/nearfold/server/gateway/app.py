"""The process that speaks HTTP: JSON calls, health, metrics and the console's files.

It passes each call to a worker over gRPC, so rights, limits, deadlines and shedding are the
workers' own, and the time that JSON takes is never taken from a worker's interpreter.
"""

import asyncio
import logging
import math
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from nearfold.server import sockets
from nearfold.server.auth import NO_KEY, Keys, Right, right_needed
from nearfold.server.child import DRAIN_SECONDS, report_ready, run_as_child
from nearfold.server.config import Config
from nearfold.server.gateway.buffers import Buffers, Holding
from nearfold.server.gateway.origin import RESPONSE_HEADERS, is_cross_origin, is_own_host
from nearfold.server.logs import REQUEST_ID, current_call, request_id
from nearfold.server.rpc.memory import SMALL_BYTES
from nearfold.server.rpc.status import RETRY_PUSHBACK
from nearfold.server.rpc.transcoding import all_methods, path_of, reply_to_json, request_from_json
from nearfold.server.sockets import split
from nearfold.server.telemetry import prometheus
from nearfold.server.tls import http_context

MAX_BODY_BYTES = 16 << 20  # As Python objects, JSON can take thirty times its size.
_MAX_REPLY_BYTES = 64 << 20
_PIECE_BYTES = 256 << 10
_BODY_SECONDS = 60.0
_PROBE_SECONDS = 2.0
_LONGEST_TIMEOUT = 1e6
_TIMEOUT = "X-Timeout-Seconds"
_CONSOLE = Path(__file__).with_name("console")
_METHODS = {path_of(method): method for method in all_methods()}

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
_CHANNEL_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]

_log = logging.getLogger("nearfold.server.gateway.app")


class _RefusalError(Exception):
    """Ends a request with a gRPC status. The HTTP status follows from it, unless one is given."""

    def __init__(self, code: StatusCode, message: str, status: int = 0, shed: bool = False) -> None:
        self.code, self.message, self.shed = code, message, shed
        self.response = web.json_response(
            {"code": code.name, "message": message}, status=status or _HTTP_STATUS.get(code, 500)
        )
        if shed:
            self.response.headers["Retry-After"] = "1"
        if code is StatusCode.UNAUTHENTICATED:
            self.response.headers["WWW-Authenticate"] = "Bearer"


class _Gateway:
    def __init__(self, config: Config, workers: grpc.aio.Channel) -> None:
        self._config, self._workers, self._keys = config, workers, Keys(config)
        self._converter = ThreadPoolExecutor(1)  # One large message at a time bounds the memory.
        self._buffers = Buffers()
        self._scraping = asyncio.Lock()

    def application(self) -> web.Application:
        app = web.Application(middlewares=[_in_json])
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/livez", _live)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        for path, method in _METHODS.items():
            app.router.add_post(path, partial(self._call, method))
        # A route for each file, so that no part of a URL ever becomes part of a path.
        for file in filter(Path.is_file, _CONSOLE.rglob("*")):
            name = file.relative_to(_CONSOLE).as_posix().removesuffix("index.html")
            app.router.add_get(f"/{name}", partial(_file, file))
        return app

    def _admit(self, request: web.Request) -> None:
        """Turns strangers away before their body is read. The worker decides what a key may do."""
        headers = request.headers
        if self._config.tls_client_ca and not request.get_extra_info("peercert"):
            raise _RefusalError(
                StatusCode.UNAUTHENTICATED, "this server needs a client certificate"
            )
        if is_cross_origin(headers):
            raise _RefusalError(StatusCode.PERMISSION_DENIED, "pages of other origins may not call")
        if not self._keys.required and not is_own_host(request.host, self._config.allowed_hosts):
            raise _RefusalError(
                StatusCode.PERMISSION_DENIED,
                "a server with no API key answers only to localhost, an IP address,"
                " or a name given with --allowed-host",
            )
        if not self._keys.right_of(headers.get("Authorization", "")):
            raise _RefusalError(StatusCode.UNAUTHENTICATED, NO_KEY)

    async def _ready(self, _: web.Request) -> web.Response:
        check = self._workers.unary_unary(
            "/grpc.health.v1.Health/Check",
            HealthCheckRequest.SerializeToString,
            HealthCheckResponse.FromString,
        )
        for _attempt in range(self._config.workers):  # One of them may be starting anew.
            reply = await check(HealthCheckRequest(), timeout=_PROBE_SECONDS)
            if reply.status == HealthCheckResponse.SERVING:
                return web.Response(text="ready\n")
        raise _RefusalError(
            StatusCode.UNAVAILABLE, "the data is not open yet, or is being reloaded"
        )

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        self._admit(request)
        with self._buffers.holding(request) as held:
            async with self._scraping:
                body, content_type = await asyncio.to_thread(prometheus.exposition, self._config)
            return await _send(request, held, body, content_type)

    async def _call(self, method: MethodDescriptor, request: web.Request) -> web.StreamResponse:
        self._admit(request)
        if method.client_streaming or method.server_streaming:
            raise _RefusalError(StatusCode.UNIMPLEMENTED, f"{method.name} streams; use gRPC for it")
        if request.content_type != "application/json":  # No HTML form can send this type.
            message = 'send the header "Content-Type: application/json"'
            raise _RefusalError(StatusCode.INVALID_ARGUMENT, message, 415)
        with self._buffers.holding(request) as held:
            reply = await self._ask_worker(method, request, held)
            # A read can be made again. Any other call has had its effect, and must be answered.
            if not held.resize(len(reply)) and right_needed(method) is Right.READ:
                raise _overloaded()
            text = await self._convert(reply_to_json, method, reply)
            del reply
            return await _send(request, held, text, "application/json")

    async def _ask_worker(
        self, method: MethodDescriptor, request: web.Request, held: Holding
    ) -> bytes:
        """The deadline runs from the request's arrival. Cancelling this cancels the gRPC call."""
        seconds, call = _timeout(request), current_call.get()
        headers = [(REQUEST_ID, request_id(call))]
        if self._keys.required:
            headers.append(("authorization", " ".join(request.headers["Authorization"].split())))
        try:
            async with asyncio.timeout(seconds):
                data = await self._convert(request_from_json, method, await _read(request, held))
        except ValueError as error:
            raise _RefusalError(StatusCode.INVALID_ARGUMENT, str(error)) from None
        except TimeoutError:
            raise _RefusalError(StatusCode.DEADLINE_EXCEEDED, "the deadline has passed") from None
        left = seconds and call[0] + seconds - monotonic()
        ask: Any = self._workers.unary_unary(path_of(method))
        try:
            reply: bytes = await ask(data, timeout=left, metadata=headers)
        except grpc.aio.AioRpcError as error:
            from_worker = error.trailing_metadata().get(REQUEST_ID) is not None
            if error.code() is StatusCode.UNAVAILABLE and not from_worker:
                raise _RefusalError(error.code(), f"no worker answers: {error.details()}") from None
            raise
        return reply

    async def _convert(
        self, convert: Callable[[MethodDescriptor, bytes], bytes], of: MethodDescriptor, data: bytes
    ) -> bytes:
        if len(data) <= SMALL_BYTES:  # The rest go to a thread, so that probes get answers.
            return convert(of, data)
        return await asyncio.wrap_future(self._converter.submit(convert, of, data))


async def _read(request: web.Request, held: Holding) -> bytes:
    body = bytearray()
    try:
        with held.waiting_for_caller():
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    if max(len(body), request.content_length or 0) > MAX_BODY_BYTES:
                        message = f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB"
                        raise _RefusalError(StatusCode.RESOURCE_EXHAUSTED, message, 413)
                    if not held.resize(len(body)):
                        raise _overloaded()
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise ValueError("the body did not arrive whole") from None
    return bytes(body)


async def _send(
    request: web.Request, held: Holding, body: bytes, content_type: str
) -> web.StreamResponse:
    """Sends a large body in pieces, and returns only when the caller has taken nearly all of it."""
    headers = {"Content-Type": content_type}
    if len(body) <= SMALL_BYTES:
        return web.Response(body=body, headers=headers)
    held.resize(len(body))
    response = web.StreamResponse(headers=headers)
    response.content_length = len(body)
    with held.waiting_for_caller(), suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), _PIECE_BYTES):
            await response.write(body[start : start + _PIECE_BYTES])
    return response


def _overloaded() -> _RefusalError:
    message = "the server is overloaded with large messages; nothing was done, so try again"
    return _RefusalError(StatusCode.RESOURCE_EXHAUSTED, message, shed=True)


@web.middleware
async def _in_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Writes every failure in one form, and counts those of calls that no worker has seen."""
    current_call.set((arrived := monotonic(), request.headers))
    try:
        return await handler(request)
    except grpc.aio.AioRpcError as error:  # The worker has counted and logged it.
        shed = error.trailing_metadata().get(RETRY_PUSHBACK) is not None
        return _RefusalError(error.code(), error.details() or "", shed=shed).response
    except web.HTTPException as error:
        message = "there is no such call; use POST /nearfold.v1.SERVICE/METHOD"
        refusal = _RefusalError(StatusCode.UNIMPLEMENTED, message, error.status)
    except _RefusalError as error:
        refusal = error.with_traceback(None)  # Its frames hold the body.
        fields = {"path": request.path, "status": error.response.status, "error": error.message}
        _log.info("refused", extra={"fields": fields})
    if method := _METHODS.get(request.path):
        status = "SHED" if refusal.shed else refusal.code.name
        prometheus.count_call(method.name, status, monotonic() - arrived)
    return refusal.response


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    call = current_call.get((monotonic(), request.headers))
    response.headers.update({**RESPONSE_HEADERS, REQUEST_ID: request_id(call)})


async def _live(_: web.Request) -> web.Response:
    return web.Response(text="alive\n")


async def _file(path: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(path)


def _timeout(request: web.Request) -> float | None:
    if _TIMEOUT not in request.headers:
        return None
    try:
        seconds = float(request.headers[_TIMEOUT])
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise _RefusalError(StatusCode.INVALID_ARGUMENT, f"{_TIMEOUT} must be a number above 0")
    return min(seconds, _LONGEST_TIMEOUT)


def _runner(config: Config, workers: grpc.aio.Channel) -> web.AppRunner:
    return web.AppRunner(
        _Gateway(config, workers).application(),
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,  # A caller who hangs up stops the worker's work too.
        keepalive_timeout=sockets.IDLE_SECONDS,
        shutdown_timeout=DRAIN_SECONDS,
    )


async def serve(config: Config) -> None:
    prometheus.inherit_refusals(config)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    sockets = map(config.socket_of, range(config.workers))
    async with grpc.aio.insecure_channel(f"unix:{','.join(sockets)}", _CHANNEL_OPTIONS) as workers:
        runner = _runner(config, workers)
        await runner.setup()
        tls = http_context(config) if config.tls_cert else None
        site = web.TCPSite(runner, *split(config.http_address), ssl_context=tls, reuse_port=True)
        await site.start()
        waits = [asyncio.create_task(wait) for wait in (workers.channel_ready(), stopping.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        report_ready()
        await stopping.wait()
        await runner.cleanup()


if __name__ == "__main__":
    run_as_child(lambda config: asyncio.run(serve(config)))
