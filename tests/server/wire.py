"""Calls made without the client, to see just what the server sends."""

import json
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

LIST = "/nearfold.v1.CollectionService/ListCollections"
RESTORE = "/nearfold.v1.CollectionService/Restore"
SEARCH = "/nearfold.v1.SearchService/Search"
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1)]
UNREAD = [*OWN_CONNECTION, ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 16)]
"""With these, a channel takes in little of a reply until it is read."""


def connect(server):
    return grpc.insecure_channel(server.address, OWN_CONNECTION)


def bearer(key):
    return [("authorization", f"Bearer {key}")]


def ended(channel, path, data=b"", metadata=(), timeout=60):
    """One call of any kind, run to its end: it has `code()`, `details()` and trailers."""
    call = channel.stream_stream(path)(iter([data]), metadata=metadata, timeout=timeout)
    try:
        list(call)
    except grpc.RpcError as error:
        return error
    return call


@contextmanager
def stalled(channel, path, count, metadata=(), then=b""):
    """Calls that send their request only after the block."""
    release = threading.Event()

    def late():
        release.wait()
        yield then

    calls = [channel.stream_unary(path).future(late(), metadata=metadata) for _ in range(count)]
    try:
        yield calls
    finally:
        release.set()


def health(channel):
    return HealthStub(channel).Check(HealthCheckRequest(), timeout=60).status


def http(server, path, body=None, headers=(), tls=None):
    """GET, or POST with a body. The response has `.body`, parsed if it is JSON."""
    address = server.http_address
    connection = HTTPSConnection(address, context=tls) if tls else HTTPConnection(address)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    with closing(connection):
        sent = {"Content-Type": "application/json", **dict(headers)}
        connection.request("GET" if body is None else "POST", path, data, sent)
        response = connection.getresponse()
        text = response.read().decode()
    is_json = response.headers.get_content_type() == "application/json"
    response.body = json.loads(text) if is_json else text
    return response


def eventually(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.02)
    return result
