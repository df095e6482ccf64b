"""HTTP on a server with no key, and the fuzz of both ports."""

import asyncio
import os
import re
import signal
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import ClientPayloadError
from aiohttp.test_utils import TestClient, TestServer

from benchmarks.fuzz import Fuzzer
from nearfold.client import Client, __version__
from nearfold.server.config import Config
from nearfold.server.gateway import app, buffers
from nearfold.server.gateway.buffers import MAX_BODY_BYTES, MAX_HELD_BYTES
from nearfold.server.processes.supervisor import Server
from nearfold.server.sockets import split
from nearfold.v1.items_pb2 import GetResponse
from nearfold.v1.search_pb2 import SearchBatchRequest
from tests.server.wire import LIST, SEARCH, connect, ended, eventually, http

EVALUATE = "/nearfold.v1.FidelityService/Evaluate"
LONG_EVALUATION = {"collection": "points", "queries": {"rows": [{"values": [1, 1]}] * 10_000}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("gateway")
    with Server(data, http="127.0.0.1:0", allowed_hosts=["Nearfold.test"]) as running:
        with Client(running.address) as client:
            points = client.create_collection("points", 2, "l2")
            points.upsert(["a", "b"], [[3, 4], [6, 8]], [{"big": 2**63 + 1}, {}])
        yield running


def test_a_search_in_json_takes_either_spelling_of_names(server):
    query = {"collection": "points", "vector": {"values": [0, 0]}}
    hits = http(server, SEARCH, query | {"options": {"target_recall": 0.9}}).body["hits"]
    assert (hits["items"]["ids"], hits["distances"]) == (["a", "b"], [5, 10])
    assert hits["items"]["payloads"][0] == '{"big":9223372036854775809}'
    assert http(server, SEARCH, query | {"options": {"targetRecall": 0.9}}).body["hits"] == hits


def test_a_large_call_is_converted_like_a_small_one(server):
    batch = {"collection": "points", "vectors": {"rows": [{"values": [0, 0]}] * 5000}}
    reply = http(server, f"{SEARCH}Batch", batch).body
    assert reply["hits"]["distances"] == [5, 10] * 5000


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "code", "message"),
    [
        (SEARCH, {"collection": "nope", "like": "a"}, {}, 404, "NOT_FOUND", '"nope"'),
        (SEARCH, {"colection": "points"}, {}, 400, "INVALID_ARGUMENT", "colection"),
        (SEARCH, b"{", {}, 400, "INVALID_ARGUMENT", "SearchRequest"),
        (SEARCH, b'{"a":' + b"[" * 5000, {}, 400, "INVALID_ARGUMENT", "SearchRequest"),
        (LIST, {}, {"Content-Type": "text/plain"}, 415, "INVALID_ARGUMENT", "application/json"),
        (LIST, {}, {"X-Timeout-Seconds": "soon"}, 400, "INVALID_ARGUMENT", "X-Timeout-Seconds"),
        (EVALUATE, LONG_EVALUATION, {"X-Timeout-Seconds": "1e-9"}, 504, "DEADLINE_EXCEEDED", ""),
        (LIST, b"{", {"Content-Length": MAX_BODY_BYTES + 1}, 413, "RESOURCE_EXHAUSTED", "16 MiB"),
        (LIST, None, {}, 405, "UNIMPLEMENTED", "POST"),
        ("/nearfold.v1.CollectionService/Snapshot", {}, {}, 501, "UNIMPLEMENTED", "gRPC"),
        ("/../config.py", None, {}, 404, "UNIMPLEMENTED", "no such"),
    ],
    ids=range(11),
)
def test_failures_are_json_with_the_grpc_code(server, path, body, headers, status, code, message):
    response = http(server, path, body, headers)
    assert (response.status, response.body["code"]) == (status, code)
    assert message in response.body["message"]
    assert response.headers["X-Request-Id"]
    assert "Retry-After" not in response.headers


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "rebound.test", "Origin": "http://rebound.test"}, 403),
        ({"Host": "localhost.rebound.test", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "nearfold.TEST:1"}, 200),
    ],
)
def test_only_the_servers_own_pages_may_call_it(server, headers, status):
    for response in http(server, LIST, {}, headers), http(server, "/metrics", None, headers):
        assert response.status == status
        assert "Access-Control-Allow-Origin" not in response.headers
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_a_deadline_stops_a_search_that_is_running(server):
    vectors = np.random.default_rng(0).normal(size=(100_000, 4)).astype(np.float32)
    request = SearchBatchRequest(
        collection="large", vectors={"packed": vectors.tobytes(), "dim": 4}, options={"exact": True}
    ).SerializeToString()

    def stopped():
        """Work that ran to its end would count as OK, though nobody got the answer."""
        ended(channel, f"{SEARCH}Batch", request, timeout=0.4)
        return '{method="SearchBatch",status="DEADLINE_EXCEEDED"}' in http(server, "/metrics").body

    with Client(server.address) as client, connect(server) as channel:
        client.create_collection("large", 4, "l2").upsert(range(50_000), vectors[:50_000])
        eventually(stopped)
        client.drop_collection("large")


def test_the_metrics_give_the_version(server):
    assert f'nearfold_build_info{{version="{__version__}"}} 1.0' in http(server, "/metrics").body


def counted(server, method, status):
    line = rf'calls_total{{method="{method}",status="{status}"}} (\d+)'
    return sum(map(int, re.findall(line, http(server, "/metrics").body)))


def test_refusals_are_counted_once_whoever_makes_them(server):
    path = "/nearfold.v1.ItemService/Count"
    assert http(server, path, {}, {"Origin": "null"}).status == 403
    assert http(server, path, b"{").status == 400
    assert http(server, path, {}, {"Content-Type": "text/plain"}).status == 415
    assert http(server, path).status == 405
    assert http(server, path, {"collection": "nope"}).status == 404
    eventually(lambda: counted(server, "Count", "NOT_FOUND"))
    statuses = "PERMISSION_DENIED", "INVALID_ARGUMENT", "UNIMPLEMENTED", "NOT_FOUND"
    assert [counted(server, "Count", status) for status in statuses] == [1, 2, 1, 1]


def posted(server, path, body, length=None, headers=""):
    """A connection that has sent a request, or its start, and has read nothing."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.settimeout(60)
    connection.connect(split(server.http_address))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}{headers}Content-Length: {length or len(body)}\r\n\r\n".encode())
    connection.sendall(body)
    return connection


def test_a_caller_who_hangs_up_cancels_the_call(server):
    """With no maintenance, nothing but its cancellation could end a wait for a build."""
    path, maintainer = "/nearfold.v1.CollectionService/BuildIndex", server.pids[-1]
    with Client(server.address) as client:
        client.create_collection("unbuilt", 2)
        os.kill(maintainer, signal.SIGSTOP)
        try:
            before = seqs(server)
            with posted(server, path, b'{"collection": "unbuilt"}'):
                eventually(lambda: seqs(server) != before)  # The request has been committed.
            eventually(lambda: counted(server, "BuildIndex", "CANCELLED"))
        finally:
            os.kill(maintainer, signal.SIGCONT)
        client.drop_collection("unbuilt")


def seqs(server):
    return sorted(path.read_bytes() for path in Path(server.path).rglob("record.seq"))


def test_the_deadline_runs_while_the_body_arrives(server):
    with posted(server, LIST, b"{", 2, "X-Timeout-Seconds: 0.05\r\n") as slow:
        assert slow.recv(12) == b"HTTP/1.1 504"


def test_bodies_that_stall_give_way_to_other_calls(server):
    most, large = MAX_BODY_BYTES - 1, b"{}".ljust(1 << 20)
    with ExitStack() as stack:
        for _ in range(MAX_HELD_BYTES // MAX_BODY_BYTES):
            stack.enter_context(posted(server, LIST, bytes(most - 1), most))
        assert http(server, LIST, {}).status == 200
        eventually(lambda: http(server, LIST, large).status == 200, seconds=30)


def test_a_reply_that_is_not_read_is_dropped_when_its_room_is_needed(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_HELD_BYTES", 40 << 20)
    monkeypatch.setattr(buffers, "transfer_seconds", lambda _: 1000)
    reply = GetResponse(items={"ids": ["x" * (30 << 20)]}).SerializeToString()

    async def worker(*_, **__):
        return reply

    workers = SimpleNamespace(unary_unary=lambda _: worker)
    application = app.Gateway(Config(data="", address="", runtime=""), workers).app

    async def call():
        async with TestClient(TestServer(application)) as client:
            get = partial(client.post, "/nearfold.v1.ItemService/Get", json={})
            unread, refused = await get(), await get()
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
            monkeypatch.setattr(buffers, "transfer_seconds", lambda _: 0)
            assert len((await (await get()).json())["items"]["ids"][0]) == 30 << 20
            with pytest.raises(ClientPayloadError):
                await unread.read()

    asyncio.run(call())


def test_the_consoles_files_need_no_key_and_no_other_file_is_served(tmp_path, monkeypatch):
    console = tmp_path / "console"
    console.mkdir()
    for file in console / "index.html", console / "app.js", tmp_path / "outside.js":
        file.write_text(file.name)
    monkeypatch.setattr(app, "_CONSOLE", console)
    config = Config(data="", address="", runtime="", api_keys=("key",))

    async def browse():
        async with TestClient(TestServer(app.Gateway(config, None).app)) as client:
            page = await client.get("/")
            assert (page.content_type, await page.text()) == ("text/html", "index.html")
            assert "img-src 'self' data: blob:" in page.headers["Content-Security-Policy"]
            assert (await client.get("/app.js")).content_type.endswith("/javascript")
            assert (await client.get("/..%2Foutside.js")).status == 404

    asyncio.run(browse())


def test_no_malformed_or_extreme_message_finds_a_bug(server):
    pids, fuzzer = server.pids, Fuzzer(server, seed=0)
    fuzzer.run(rounds=30)
    fuzzer.close()
    assert fuzzer.faults == []
    assert server.pids == pids
    reached = [name for name, statuses in fuzzer.statuses.items() if statuses["OK"]]
    assert len(reached) >= 0.8 * len(fuzzer.statuses)


def test_a_write_below_its_writers_fence_is_a_conflict(server):
    def delete(number, fence):
        writer = {"id": "w", "number": number, "fence": fence}
        request = {"collection": "points", "ids": ["z"], "writer": writer}
        return http(server, "/nearfold.v1.ItemService/Delete", request)

    assert delete(3, fence=2).status == 200
    late = delete(1, fence=0)
    assert (late.status, late.body["code"]) == (409, "ABORTED")


def test_the_gateway_reaches_its_workers_past_any_proxy(tmp_path, monkeypatch):
    with socket.socket() as proxy:  # Bound but not listening, it refuses every connection.
        proxy.bind(("127.0.0.1", 0))
        for name in "no_proxy", "no_grpc_proxy":
            monkeypatch.delenv(name, raising=False)
        for name in "http_proxy", "https_proxy", "grpc_proxy":
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with Server(tmp_path, http="127.0.0.1:0") as proxied:
            assert http(proxied, LIST, {}).status == 200
