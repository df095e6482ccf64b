"""The process that speaks HTTP, and its routes: JSON calls, health, metrics and the console.

It passes each call to a worker over gRPC, so rights, limits, deadlines and shedding are the
workers' own, and the time that JSON takes is never taken from a worker's interpreter.
"""

import asyncio
import math
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

import grpc
from aiohttp import web
from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from nearfold.server import sockets
from nearfold.server.auth import Keys
from nearfold.server.child import DRAIN_SECONDS, report_ready, run_as_child
from nearfold.server.config import Config
from nearfold.server.gateway import openapi
from nearfold.server.gateway.access import RESPONSE_HEADERS, check_access
from nearfold.server.gateway.buffers import Buffer
from nearfold.server.gateway.errors import failures_as_json, refusal
from nearfold.server.gateway.proxy import forward
from nearfold.server.logs import REQUEST_ID, current_call, request_id
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.server.telemetry import prometheus
from nearfold.server.tls import http_context

_PROBE_SECONDS = 2.0
MAX_REPLY_BYTES = 64 << 20
_CONSOLE = Path(__file__).with_name("console")
_CHANNEL_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
]


class Gateway:
    """The HTTP application, in front of a channel to the workers."""

    def __init__(self, config: Config, workers: grpc.aio.Channel) -> None:
        self._config, self._workers, self._keys = config, workers, Keys(config)
        self._buffers: set[Buffer] = set()
        self._scraping = asyncio.Lock()
        self.app = app = web.Application(middlewares=[failures_as_json])
        app.on_response_prepare.append(_add_headers)
        app.router.add_get("/livez", _live)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/openapi.json", _openapi)
        for method in all_methods():
            app.router.add_post(path_of(method), partial(self._call, method))
        # A route for each file, so that no part of a URL ever becomes part of a path.
        for file in filter(Path.is_file, _CONSOLE.rglob("*")):
            name = file.relative_to(_CONSOLE).as_posix().removesuffix("index.html")
            app.router.add_get(f"/{name}", partial(_file, file))

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Serves the HTTP address for the block, and then lets requests in progress finish."""
        runner = web.AppRunner(
            self.app,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,  # A caller who hangs up stops the worker's work too.
            keepalive_timeout=sockets.IDLE_SECONDS,
            shutdown_timeout=DRAIN_SECONDS,
        )
        await runner.setup()
        host, port = sockets.split(self._config.http_address)
        accepted, headroom = count(1), sockets.connection_headroom()

        def accept() -> Any:  # Before any TLS handshake, so that those count too.
            if next(accepted) % headroom == 0:
                sockets.close_idlest(port, self._busy_ports)
            return runner.server and runner.server()

        tls = http_context(self._config) if self._config.tls_cert else None
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(accept, host, port, ssl=tls, reuse_port=True)
        try:
            yield
        finally:
            listener.close()
            await runner.cleanup()

    def _busy_ports(self) -> set[int]:
        busy = (each.request for each in self._buffers if each.waiting_since == math.inf)
        return {peer[1] for request in busy if (peer := request.get_extra_info("peername"))}

    async def _call(self, method: MethodDescriptor, request: web.Request) -> web.StreamResponse:
        authorization = check_access(request, self._config, self._keys)
        with Buffer(self._buffers, request) as buffer:
            return await forward(method, buffer, self._workers, authorization)

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        check_access(request, self._config, self._keys)
        with Buffer(self._buffers, request) as buffer:
            async with self._scraping:
                body, content_type = await asyncio.to_thread(prometheus.exposition, self._config)
            return await buffer.send(body, content_type)

    async def _ready(self, _: web.Request) -> web.Response:
        health: Any = HealthStub(self._workers)
        for _attempt in range(self._config.workers):  # One of them may be restarting.
            reply = await health.Check(HealthCheckRequest(), timeout=_PROBE_SECONDS)
            if reply.status == HealthCheckResponse.SERVING:
                return web.Response(text="ready\n")
        raise refusal(StatusCode.UNAVAILABLE, "the data is not open yet, or is being reloaded")


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    call = current_call.get((monotonic(), request.headers))
    response.headers.update({**RESPONSE_HEADERS, REQUEST_ID: request_id(call)})


async def _live(_: web.Request) -> web.Response:
    return web.Response(text="alive\n")


async def _openapi(_: web.Request) -> web.Response:
    return web.Response(
        body=await asyncio.to_thread(openapi.document), content_type="application/json"
    )


async def _file(path: Path, _: web.Request) -> web.FileResponse:
    return web.FileResponse(path)


async def serve(config: Config) -> None:
    prometheus.inherit_refusals(config)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    target = f"unix:{','.join(map(config.socket_of, range(config.workers)))}"
    async with (
        grpc.aio.insecure_channel(target, _CHANNEL_OPTIONS) as workers,
        Gateway(config, workers).listening(),
    ):
        waits = [asyncio.create_task(wait) for wait in (workers.channel_ready(), stopping.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        report_ready()
        await stopping.wait()


if __name__ == "__main__":
    run_as_child(lambda config: asyncio.run(serve(config)))
