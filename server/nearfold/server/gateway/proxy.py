"""Passes a call in proto JSON to a worker, over gRPC, and its reply back."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any

import grpc
import msgspec
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from nearfold.server.auth import Right
from nearfold.server.gateway.buffers import Buffer
from nearfold.server.gateway.errors import refusal
from nearfold.server.gateway.faults import PARSE_ERRORS, faults
from nearfold.server.logs import REQUEST_ID, current_call, request_id
from nearfold.server.rpc.memory import SMALL_BYTES
from nearfold.server.rpc.methods import POLICIES, path_of
from nearfold.server.rpc.status import MAX_MESSAGE_LENGTH

TIMEOUT = "X-Timeout-Seconds"
_MAX_TIMEOUT = 1e6

_converter = ThreadPoolExecutor(1)  # One large message at a time bounds the memory.


def is_unary(method: MethodDescriptor) -> bool:
    return not (method.client_streaming or method.server_streaming)


async def forward(
    method: MethodDescriptor, buffer: Buffer, workers: grpc.aio.Channel, authorization: str
) -> web.StreamResponse:
    """Answers the buffer's request. Cancelling this cancels the gRPC call."""
    if not is_unary(method):
        raise refusal(StatusCode.UNIMPLEMENTED, f"{method.name} streams; use gRPC for it")
    if buffer.request.content_type != "application/json":  # No HTML form can send this type.
        message = 'send the header "Content-Type: application/json"'
        raise refusal(StatusCode.INVALID_ARGUMENT, message, 415)
    seconds, call = _timeout(buffer.request), current_call.get()
    try:
        async with asyncio.timeout(seconds):
            data = await _convert(_request_from_json, method, await buffer.read_body())
    except TimeoutError:
        raise refusal(StatusCode.DEADLINE_EXCEEDED, "the deadline has passed") from None
    headers = [(REQUEST_ID, request_id(call)), ("authorization", authorization)]
    ask: Any = workers.unary_unary(path_of(method))
    try:  # The deadline runs from the request's arrival.
        data = await ask(
            data, timeout=seconds and call[0] + seconds - monotonic(), metadata=headers
        )
    except grpc.aio.AioRpcError as error:
        from_worker = error.trailing_metadata().get(REQUEST_ID) is not None
        if error.code() is StatusCode.UNAVAILABLE and not from_worker:
            raise refusal(error.code(), f"no worker answers: {error.details()}") from None
        raise
    # A read can be made again. Any other call has had its effect, and must be answered.
    buffer.resize(len(data), may_shed=POLICIES[method.name].right is Right.READ)
    data = await _convert(_reply_to_json, method, data)
    return await buffer.send(data, "application/json")


def _timeout(request: web.Request) -> float | None:
    if TIMEOUT not in request.headers:
        return None
    with suppress(ValueError):
        if (seconds := float(request.headers[TIMEOUT])) > 0:
            return min(seconds, _MAX_TIMEOUT)
    raise refusal(StatusCode.INVALID_ARGUMENT, f"{TIMEOUT} must be a number above 0")


async def _convert(convert: Callable[..., bytes], method: MethodDescriptor, data: bytes) -> bytes:
    if len(data) <= SMALL_BYTES:  # The rest go to a thread, so that probes get answers.
        return convert(method, data)
    return await asyncio.wrap_future(_converter.submit(convert, method, data))


def _request_from_json(method: MethodDescriptor, body: bytes) -> bytes:
    request, fields = GetMessageClass(method.input_type)(), {}
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict)
        json_format.ParseDict(fields, request)
    except PARSE_ERRORS as error:
        cause = " ".join(str(error)[:MAX_MESSAGE_LENGTH].split())
        unnamed = f"the body is not a {method.input_type.name}: {cause}"
        message = next(faults(method.input_type, fields), unnamed)
        raise refusal(StatusCode.INVALID_ARGUMENT, message) from None
    return request.SerializeToString()


def _reply_to_json(method: MethodDescriptor, data: bytes) -> bytes:
    reply = GetMessageClass(method.output_type).FromString(data)
    # With zeros and empty lists written out, callers need not know protobuf's defaults.
    fields = json_format.MessageToDict(reply, always_print_fields_with_no_presence=True)
    return msgspec.json.encode(fields)
