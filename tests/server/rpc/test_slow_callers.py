"""Silent and slow callers of a real server, on every admission queue."""

import grpc
import numpy as np
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from nearfold.client import Client
from nearfold.server.rpc.admission import MAX_PARKED
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.v1.collections_pb2 import SnapshotRequest
from nearfold.v1.sessions_pb2 import ScrollSessionRequest
from tests.server.wire import UNREAD, connect, ended, eventually, health, stalled

PATHS = {method.name: path_of(method) for method in all_methods()} | {
    "Check": "/grpc.health.v1.Health/Check",
    "Watch": "/grpc.health.v1.Health/Watch",
    "Reflection": "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
}
ONE_OF_EACH_QUEUE = "Search", "Scroll", "More", "Upsert", "Evaluate", "Restore", "Reflection"


@pytest.mark.parametrize("name", [*ONE_OF_EACH_QUEUE, "Check", "Watch"])
def test_calls_that_never_send_their_request_hold_no_other_up(server, name):
    with connect(server) as silent, connect(server) as channel:
        path = PATHS["Check" if name == "Watch" else name]
        usual = ended(channel, path).code()
        with stalled(silent, PATHS[name], 20) as calls:
            health(silent)  # Calls arrive in order.
            eventually(lambda: ended(channel, path, timeout=20).code() is usual)
            assert not any(call.done() for call in calls)


def test_a_flood_of_silent_calls_is_shed_down_to_a_bound(server):
    with connect(server) as channel, stalled(channel, PATHS["Check"], 3 * MAX_PARKED) as calls:
        eventually(lambda: sum(call.done() for call in calls) == 2 * MAX_PARKED)
        assert {call.code() for call in calls if call.done()} == {StatusCode.RESOURCE_EXHAUSTED}
        assert health(channel) == HealthCheckResponse.SERVING


def test_paused_streams_hold_no_other_call_up_and_go_on_afterwards(server, create, tmp_path):
    wordy = create(4)
    vectors = np.random.default_rng(0).normal(size=(40, 4))
    wordy.upsert(range(40), vectors, [{"text": "x" * 10_000}] * 40)
    session = wordy.start_session(like=0, relevant=[1], irrelevant=[2])
    requests = {
        "Snapshot": SnapshotRequest(collection=wordy.name),
        "ScrollSession": ScrollSessionRequest(session=session.id, min_relevance=0),
    }
    with grpc.insecure_channel(server.address, UNREAD) as channel:
        paused = [
            channel.unary_stream(PATHS[name])(request.SerializeToString())
            for name, request in requests.items()
            for _ in range(17)
        ]
        for stream in paused:
            stream.initial_metadata()
        with Client(server.address, timeout=60) as client:
            same = client.collection(wordy.name)
            assert same.evaluate(sample=5).results.accuracy == 1
            same.snapshot(tmp_path / "copy.zip")
        assert all(sum(map(len, stream)) > 390_000 for stream in paused)


def test_health_can_be_watched_by_more_callers_than_there_are_threads(server):
    with connect(server) as channel:
        stub = HealthStub(channel)
        watches = [stub.Watch(HealthCheckRequest()) for _ in range(2 * MAX_PARKED)]
        assert {next(watch).status for watch in watches} == {HealthCheckResponse.SERVING}
        unknown = HealthCheckRequest(service="other")
        assert next(stub.Watch(unknown)).status == HealthCheckResponse.SERVICE_UNKNOWN
        assert stub.Check.future(unknown).code() is StatusCode.NOT_FOUND
        assert not any(watch.done() for watch in watches)
