"""Connections that carry no calls, on servers in this process with the real ones' settings."""

import asyncio
import resource
import socket
import threading
from contextlib import ExitStack, asynccontextmanager, suppress
from types import SimpleNamespace

import grpc
import pytest

from nearfold.server import sockets
from nearfold.server.config import Config
from nearfold.server.gateway import app
from nearfold.server.processes import worker
from nearfold.server.rpc.admission import running
from nearfold.server.rpc.dispatch import Dispatcher
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.v1.items_pb2 import GetRequest
from tests.server.wire import OWN_CONNECTION, eventually

GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
"""HTTP/2's preface and an empty SETTINGS frame."""


LIVE = b"GET /livez HTTP/1.1\r\nHost: localhost\r\n\r\n"
GET = next(method for method in all_methods() if method.name == "Get")


def peer(channel):
    """The address that the server sees the channel's calls come from, or None if it gets none."""
    with suppress(grpc.RpcError):
        return channel.unary_unary(path_of(GET))(b"", timeout=30)


@pytest.fixture
def serve(tmp_path_factory):
    with ExitStack() as stack:

        def start():
            go, begun, stopped = threading.Event(), threading.Event(), threading.Event()

            def answer(request):
                if request.collection:
                    begun.set()
                    go.wait()
                return GetRequest(collection=running.call.peer)

            address = stack.enter_context(sockets.reserve("127.0.0.1:0", loopback_only=True))
            runtime = str(tmp_path_factory.mktemp("s"))
            config = Config(data="", address=address, runtime=runtime, http_address="some")
            dispatcher = Dispatcher(config)
            dispatcher.add(GET, answer)
            server = worker.listen(dispatcher, config, stopped)
            stack.callback(lambda: server.stop(0).wait())
            stack.callback(stopped.set)
            stack.callback(go.set)

            def connect(address=address):
                return stack.enter_context(grpc.insecure_channel(address, OWN_CONNECTION))

            def hold():
                """Begins a call, and returns what ends it and gives its status."""
                request = GetRequest(collection="held").SerializeToString()
                call = connect().unary_unary(path_of(GET)).future(request)
                assert begun.wait(30)
                return lambda: go.set() or call.code()

            port, inner = sockets.split(address)[1], f"unix:{config.socket_of(0)}"
            return SimpleNamespace(port=port, inner=inner, connect=connect, hold=hold)

        yield start


def is_closed(connection):
    connection.setblocking(False)
    try:
        while connection.recv(4096):
            pass
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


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


@pytest.mark.parametrize("greeting", [b"", GREETING])
def test_near_the_cap_idle_grpc_connections_make_room(serve, monkeypatch, greeting):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (32, 32))  # A cap of 8, of which 6 stay.
    server = serve()
    finish = server.hold()
    with ExitStack() as stack:
        idle = []
        for source in "127.0.0.2", *["127.0.0.1"] * 6:  # The other host's is the idlest.
            address = "127.0.0.1", server.port
            idle.append(stack.enter_context(socket.create_connection(address, 30, (source, 0))))
            idle[-1].sendall(greeting)
        eventually(lambda: sum(map(is_closed, idle)) == 2, seconds=8)
        assert eventually(lambda: peer(server.connect()), seconds=30)
        assert not is_closed(idle[0])
    assert finish() is grpc.StatusCode.OK


def test_an_idle_grpc_connection_is_closed_and_its_channel_goes_on(serve, monkeypatch):
    monkeypatch.setattr(sockets, "IDLE_SECONDS", 0.2)
    server = serve()
    finish, idle, states = server.hold(), server.connect(), []
    before = peer(idle)
    idle.subscribe(states.append)
    eventually(lambda: grpc.ChannelConnectivity.IDLE in states, seconds=30)
    idle.unsubscribe(states.append)
    assert finish() is grpc.StatusCode.OK
    assert peer(idle) not in (None, before)


@asynccontextmanager
async def gateway(workers=None):
    """Yields a function that connects, sends some bytes, and returns the stream of the reply."""
    with sockets.reserve("127.0.0.1:0", loopback_only=True) as address, ExitStack() as stack:

        async def send(data):
            reader, writer = await asyncio.open_connection(*sockets.split(address))
            stack.callback(writer.close)
            writer.write(data)
            return reader

        config = Config(data="", address="", runtime="", http_address=address)
        async with app.Gateway(config, workers).listening(), asyncio.timeout(30):
            yield send


def test_an_idle_http_connection_is_closed(monkeypatch):
    monkeypatch.setattr(sockets, "IDLE_SECONDS", 0.2)

    async def call_and_wait():
        async with gateway() as send:
            return await (await send(LIVE)).read()

    assert asyncio.run(call_and_wait()).endswith(b"alive\n")


def test_near_the_cap_idle_http_connections_make_room(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (32, 32))
    begun, go = asyncio.Event(), asyncio.Event()
    head = f"POST {path_of(GET)} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"

    async def answer(*_, **__):
        begun.set()
        await go.wait()
        return b""

    async def crowd():
        async with gateway(SimpleNamespace(unary_unary=lambda _: answer)) as send:
            held = await send(f"{head}\r\n".encode())
            await begun.wait()
            silent = [b"", b"GET /li", f"{head}Content-Length: 9\r\n\r\n{{".encode()] * 10
            ends = {asyncio.create_task((await send(data)).read()) for data in silent}
            while len(ends) > 7:
                done, ends = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.gather(*done, return_exceptions=True)
            go.set()
            await asyncio.sleep(0.02)  # The kernel counts idle time in ticks.
            return [await reply.readline() for reply in (held, await send(LIVE))]

    monkeypatch.setattr(app, "DRAIN_SECONDS", 0.01)
    assert asyncio.run(crowd()) == [b"HTTP/1.1 200 OK\r\n"] * 2


@pytest.mark.parametrize(
    ("platform", "host", "held"),
    [("linux", "0.0.0.0", True), ("darwin", "127.0.0.1", True), ("darwin", "0.0.0.0", False)],
)
def test_only_linux_holds_a_wildcard_port(monkeypatch, platform, host, held):
    monkeypatch.setattr(sockets, "sys", SimpleNamespace(platform=platform))
    with sockets.reserve(f"{host}:0", loopback_only=False) as address, socket.socket() as other:
        with suppress(OSError):
            other.bind(sockets.split(address))
        assert (other.getsockname()[1] == 0) == held
