"""Connections that carry no calls, on servers in this process with the real ones' settings."""

import asyncio
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import grpc
import pytest
from aiohttp import web

from nearfold.server import sockets
from nearfold.server.config import Config
from nearfold.server.gateway import app
from nearfold.server.processes import worker
from tests.server.wire import OWN_CONNECTION, eventually

GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
"""HTTP/2's preface and an empty SETTINGS frame."""


class Peers(grpc.GenericRpcHandler):
    """Answers each request of a stream with the address that it came from."""

    def service(self, _):
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: (context.peer().encode() for _ in requests)
        )


def peer(channel):
    with suppress(grpc.RpcError):
        (address,) = channel.stream_stream("/any/Call")(iter([b""]), timeout=30)
        return address


@pytest.fixture
def serve(tmp_path_factory):
    with ExitStack() as stack:

        def start():
            server = grpc.server(ThreadPoolExecutor(2), [Peers()], options=worker._options())
            port = server.add_insecure_port("127.0.0.1:0")
            server.add_insecure_port(inner := f"unix:{tmp_path_factory.mktemp('s')}/s")
            server.start()
            stack.callback(lambda: server.stop(0).wait())

            def connect(address=f"127.0.0.1:{port}"):
                return stack.enter_context(grpc.insecure_channel(address, OWN_CONNECTION))

            return SimpleNamespace(port=port, inner=inner, connect=connect)

        yield start


def test_connections_take_at_most_a_quarter_of_a_workers_files(serve, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (12, 12))
    server = serve()
    kept = [server.connect() for _ in range(3)]
    assert all(map(peer, kept))
    assert not peer(server.connect())
    assert all(map(peer, [*kept, server.connect(server.inner)]))
    for channel in kept:
        channel.close()
    for sent in [b"", b"nonsense" * 9, GREETING] * 3:  # However one ends, its place is freed.
        with socket.create_connection(("127.0.0.1", server.port)) as brief, suppress(OSError):
            brief.sendall(sent)

    def three_fit():
        with server.connect() as a, server.connect() as b, server.connect() as c:
            return all(map(peer, [a, b, c]))

    eventually(three_fit, seconds=30)


def test_an_idle_grpc_connection_is_closed_and_its_channel_goes_on(serve, monkeypatch):
    monkeypatch.setattr(sockets, "IDLE_SECONDS", 0.2)
    server = serve()
    idle, busy, states = server.connect(), server.connect(), []

    def slow():
        yield b""
        eventually(lambda: grpc.ChannelConnectivity.IDLE in states, seconds=30)
        yield b""

    replies = busy.stream_stream("/any/Call")(slow())
    next(replies)
    before = peer(idle)
    idle.subscribe(states.append)
    assert len(list(replies)) == 1
    idle.unsubscribe(states.append)
    assert peer(idle) not in (None, before)


def test_an_idle_http_connection_is_closed(monkeypatch):
    monkeypatch.setattr(sockets, "IDLE_SECONDS", 0.2)

    async def call_and_wait():
        runner = app._runner(Config(data="", address="", runtime=""), None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        reader, writer = await asyncio.open_connection(*runner.addresses[0])
        try:
            writer.write(b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return await asyncio.wait_for(reader.read(), 30)
        finally:
            writer.close()
            await runner.cleanup()

    assert asyncio.run(call_and_wait()).endswith(b"alive\n")
