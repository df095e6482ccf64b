"""Keys and workers, on one server with two workers."""

import os
import signal

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckResponse

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server, StartError
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.v1.items_pb2 import UpsertRequest
from nearfold.v1.search_pb2 import SearchRequest
from tests.server.wire import (
    LIST,
    SEARCH,
    bearer,
    connect,
    ended,
    eventually,
    health,
    http,
)

FULL, READER = bearer("old-key"), bearer("reader-key")
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
UPSERT = "/nearfold.v1.ItemService/Upsert"
WRITES = {"CreateCollection", "DropCollection", "BuildIndex", "SetAlias", "DropAlias", "Restore"}
WRITES |= {"Upsert", "Delete", "Patch", "UpdateVectors", "ConfigureCollection", "Compact"}
WRITES |= {"ListSessions"}  # It changes nothing, but a session's id lets anyone use it.
QUERY = SearchRequest(collection="shared", vector={"values": [0, 0]}).SerializeToString()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("serving"),
        http="127.0.0.1:0",
        workers=2,
        api_keys=["old-key", "new-key"],
        read_only_keys=["reader-key"],
    ) as running:
        with Client(running.address, api_key="new-key") as client:
            client.create_collection("shared", 2, "l2").upsert(["a", "b"], [[0, 1], [0, 2]])
        yield running


@pytest.fixture
def channel(server):
    with connect(server) as opened:
        yield opened


@pytest.mark.parametrize(
    "metadata",
    [[], bearer(""), bearer("old-ke"), bearer("old-keyy"), [("authorization", "Basic old-key")]],
)
def test_only_health_answers_without_a_valid_key(channel, metadata):
    for path in [*map(path_of, all_methods()), REFLECTION]:
        assert ended(channel, path, metadata=metadata).code() is StatusCode.UNAUTHENTICATED
    assert health(channel) == HealthCheckResponse.SERVING


def test_a_read_only_key_may_do_all_but_write(channel):
    codes = {m.name: ended(channel, path_of(m), metadata=READER).code() for m in all_methods()}
    assert {name for name in codes if codes[name] is StatusCode.PERMISSION_DENIED} == WRITES
    assert StatusCode.UNAUTHENTICATED not in codes.values()


def test_http_follows_the_same_keys(server):
    assert http(server, LIST, {}).status == http(server, "/metrics").status == 401
    assert http(server, LIST, {}, bearer("clé")).body["code"] == "UNAUTHENTICATED"
    assert http(server, LIST, {}, READER).body["names"] == ["shared"]
    assert http(server, UPSERT, {}, READER).status == 403
    assert http(server, "/livez").status == http(server, "/readyz").status == 200


def test_a_failure_carries_the_callers_request_id_or_a_new_one(channel):
    def id_of(*metadata):
        return dict(ended(channel, SEARCH, metadata=metadata).trailing_metadata())["x-request-id"]

    assert id_of(*FULL, ("x-request-id", "mine")) == "mine"
    assert id_of(*FULL) != id_of(*FULL)


def test_an_overlong_list_is_refused_by_name(channel):
    request = UpsertRequest(collection="shared", items={"ids": ["a"] * 1_000_001})
    refusal = ended(channel, UPSERT, request.SerializeToString(), FULL)
    assert refusal.code() is StatusCode.INVALID_ARGUMENT
    assert "`ids` has 1,000,001 entries" in refusal.details()


def test_workers_share_writes_sessions_and_metrics(server):
    """The gateway takes the workers in turn."""

    def call(path, **fields):
        response = http(server, f"/nearfold.v1.{path}", fields, FULL)
        assert response.status == 200, response.body
        return response.body

    for number in range(10, 16):
        vector = {"values": [number, 0]}
        items = {"ids": [str(number)], "vectors": {"rows": [vector]}}
        call("ItemService/Upsert", collection="shared", items=items)
        found = call("SearchService/Search", collection="shared", vector=vector)
        assert found["hits"]["items"]["ids"][0] == str(number)
    started = call("SessionService/StartSession", collection="shared", examples=[{"id": "a"}])
    session = started["session"]["id"]
    rounds = [call("SessionService/More", session=session)["session"]["round"] for _ in range(4)]
    assert rounds == [1, 2, 3, 4]
    counted = 'nearfold_calls_total{method="More",status="OK"} 4.0'
    eventually(lambda: counted in http(server, "/metrics", None, FULL).body)


@pytest.mark.parametrize("port", ["address", "http_address"])
def test_a_port_that_workers_share_is_busy_for_another_server(server, tmp_path, port):
    with pytest.raises(StartError, match="Address already in use"):
        Server(tmp_path, listen=getattr(server, port), workers=2).start()


def test_dead_workers_are_replaced(server):
    dead = server.pids[:2]
    for pid in dead:
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: http(server, "/readyz").status == 503)
    assert http(server, "/livez").status == 200
    eventually(lambda: http(server, "/readyz").status == 200)
    assert not set(dead) & set(server.pids)
    with connect(server) as channel:
        grpc.channel_ready_future(channel).result(60)
        assert ended(channel, SEARCH, QUERY, FULL).code() is StatusCode.OK
