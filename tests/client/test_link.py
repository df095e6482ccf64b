"""Retries, deadlines and connections, against a stand-in that fails in the ways that it is told."""

import asyncio
import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import grpc
import pytest

from nearfold.client import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NearfoldError,
    ResourceExhaustedError,
    UnavailableError,
)
from nearfold.client.rpcs import METHODS, REPEATABLE
from nearfold.v1 import collections_pb2, items_pb2, sessions_pb2

Code = grpc.StatusCode


def fail(code, message="as told", **trailers):
    def step(_, context):
        context.set_trailing_metadata([(k.replace("_", "-"), v) for k, v in trailers.items()])
        context.abort(code, message)

    return step


SHED = fail(Code.RESOURCE_EXHAUSTED, grpc_retry_pushback_ms="5")
LOST = fail(Code.UNAVAILABLE)


class StandIn(grpc.GenericRpcHandler):
    """Answers each call with the next step of `script`, and after that with an empty reply."""

    def __init__(self):
        self.script, self.requests, self.peers, self.headers = [], [], set(), {}
        self.address = "127.0.0.1:0"

    def start(self):
        self.server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self.server.add_insecure_port(self.address)}"
        self.server.start()

    def stop(self):
        self.server.stop(0).wait()

    def service(self, details):
        if details.method.endswith("Snapshot"):
            return grpc.unary_stream_rpc_method_handler(self._answer)
        return grpc.unary_unary_rpc_method_handler(self._answer)

    def _answer(self, request, context):
        self.requests.append(request)
        self.peers.add(context.peer())
        self.headers = dict(context.invocation_metadata())
        return self.script.pop(0)(request, context) if self.script else b""


@pytest.fixture
def stand_in():
    server = StandIn()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def connect(stand_in):
    """Makes a client that the stand-in has answered once."""
    with ExitStack() as stack:

        def make(**settings):
            client = stack.enter_context(Client(stand_in.address, **settings))
            client.list_collections()
            stand_in.requests.clear()
            return client

        yield make


def test_only_calls_that_could_do_harm_twice_are_not_repeatable():
    assert {METHODS[reply].name for reply in METHODS.keys() - REPEATABLE} == {
        *("CreateCollection", "DropCollection", "DropAlias", "Restore"),
        *("Upsert", "Patch", "Delete", "UpdateVectors", "ConfigureCollection"),
    }


def test_a_shed_write_is_sent_again(stand_in, connect):
    items = connect().collection("c")
    stand_in.script = [SHED, SHED]
    items.upsert("a", [1.0])
    assert len(stand_in.requests) == 3


def test_a_server_that_answers_is_not_called_unreachable(stand_in, connect):
    items = connect(retry_for=0).collection("c")
    stand_in.script = [fail(Code.UNAVAILABLE, "shard 2 is down", x_request_id="r"), LOST]
    for message in ("^shard 2 is down$", "^cannot reach Nearfold at"):
        with pytest.raises(UnavailableError, match=message):
            items.count()


def test_a_full_disk_is_not_tried_again(stand_in, connect):
    items = connect().collection("c")
    stand_in.script = [fail(Code.RESOURCE_EXHAUSTED)]
    with pytest.raises(ResourceExhaustedError) as caught:
        items.upsert("a", [1.0])
    assert caught.value.retry_after is None


@pytest.mark.parametrize("settings", [{"retry_for": 0}, {"timeout": 5}])
def test_no_retry_begins_after_the_time_for_retries_or_the_deadline(stand_in, connect, settings):
    nf = connect(**settings)
    stand_in.script = [fail(Code.RESOURCE_EXHAUSTED, grpc_retry_pushback_ms="6000")]
    with pytest.raises(ResourceExhaustedError) as caught:
        nf.list_collections()
    assert caught.value.retry_after == 6


def test_a_lost_read_is_repeated_and_a_lost_write_is_not(stand_in, connect):
    items = connect().collection("c")
    stand_in.script = [LOST, lambda *_: items_pb2.CountResponse(count=7).SerializeToString(), LOST]
    assert items.count() == 7
    with pytest.raises(UnavailableError, match=stand_in.address):
        items.upsert("a", [1.0])


def test_lost_feedback_is_repeated_under_the_same_request_id(stand_in, connect):
    session = connect().session("s")
    stand_in.script = [LOST]
    session.feedback(["a"])
    session.feedback(["a"])
    lost, repeated, later = (
        sessions_pb2.FeedbackRequest.FromString(each).request_id for each in stand_in.requests[1:]
    )
    assert "" != lost == repeated != later


def test_a_write_waits_for_a_server_that_is_down_and_is_made_once(stand_in, connect):
    items = connect().collection("c")
    stand_in.stop()
    with pytest.raises(UnavailableError), Client(stand_in.address, retry_for=1e6) as stranger:
        stranger.list_collections()  # It has never been answered, so it does not wait.
    restart = threading.Timer(0.2, stand_in.start)
    restart.start()
    items.upsert("a", [1.0])
    restart.join()
    assert len(stand_in.requests) == 1


def test_a_stream_is_tried_again_only_until_something_has_come(stand_in, connect, tmp_path):
    def broken(_, context):
        yield collections_pb2.SnapshotResponse(data=b"half").SerializeToString()
        LOST(None, context)

    items, file = connect().collection("c"), tmp_path / "saved"
    file.write_bytes(b"earlier")
    stand_in.script = [SHED, LOST, broken]
    with pytest.raises(UnavailableError):
        items.snapshot(file)
    assert len(stand_in.requests) == 3
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(("failure", "fsyncs"), [(None, 0), (OSError(errno.ENOTSUP, ""), 1)])
def test_a_snapshot_gets_a_full_sync_on_macos(stand_in, connect, tmp_path, failure, fsyncs):
    items = connect().collection("c")
    stand_in.script = [lambda *_: iter([b""])]
    with (
        patch("nearfold.client.files.sys", SimpleNamespace(platform="darwin")),
        patch("fcntl.F_FULLFSYNC", 51, create=True),
        patch("fcntl.fcntl", side_effect=failure) as control,
        patch("os.fsync") as fsync,
    ):
        items.snapshot(tmp_path / "saved")
    assert [call.args[1] for call in control.call_args_list] == [51]
    assert fsync.call_count == fsyncs


def hang(_, context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()
    return b""


def test_calls_have_a_deadline_unless_their_time_grows_with_the_collection(stand_in, connect):
    left = []
    items = connect().collection("c")
    stand_in.script = [lambda _, context: left.append(context.time_remaining()) or b""] * 2
    items.count()
    items.evaluate()
    assert left[0] < 100 < 1e6 < left[1]
    stand_in.script = [hang]
    with pytest.raises(DeadlineExceededError):
        items.evaluate(timeout=0.05)


@pytest.mark.parametrize("kind", [NearfoldError, *NearfoldError.__subclasses__()])
def test_each_status_has_its_error(stand_in, connect, kind):
    nf = connect(retry_for=0)
    stand_in.script = [fail(kind.code, x_request_id="r1")]
    with pytest.raises(NearfoldError, match="as told") as caught:
        nf.list_collections()
    error = caught.value
    assert (type(error), error.code, error.request_id) == (kind, kind.code, "r1")


def test_a_read_whose_reply_is_too_large_is_halved_until_it_fits(stand_in, connect):
    def two_at_most(request, context):
        ids = items_pb2.GetRequest.FromString(request).ids
        if len(ids) > 2 or "huge" in ids:
            fail(Code.INVALID_ARGUMENT, "too much", x_error_reason="REPLY_TOO_LARGE")(None, context)
        return items_pb2.GetResponse(items={"ids": ids}).SerializeToString()

    items = connect().collection("c")
    stand_in.script = [two_at_most] * 20
    assert [item.id for item in items.get(range(7))] == list("0123456")
    with pytest.raises(InvalidArgumentError, match="too much"):
        items.get(["a", "huge"])
    stand_in.script = [fail(Code.INVALID_ARGUMENT, "the reply, in words alone"), two_at_most]
    with pytest.raises(InvalidArgumentError, match="in words alone"):
        items.get(["a", "b"])


def test_calls_take_turns_over_separate_connections(stand_in, connect):
    nf = connect(connections=3)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: nf.list_collections(), range(12)))
    assert len(stand_in.peers) == 3


@pytest.mark.parametrize(
    ("api_key", "sent"), [(None, "Bearer from-env"), ("given\n", "Bearer given"), ("", None)]
)
def test_the_key_comes_from_the_argument_or_else_the_environment(
    stand_in, connect, monkeypatch, api_key, sent
):
    monkeypatch.setenv("NEARFOLD_API_KEY", "from-env")
    connect(api_key=api_key)
    assert stand_in.headers.get("authorization") == sent


def test_a_closed_client_says_so(connect):
    nf = connect()
    nf.close()
    with pytest.raises(FailedPreconditionError, match="closed"):
        nf.list_collections()


def test_an_asyncio_call_is_retried_and_cancelled_without_holding_up_others(stand_in):
    async def main():
        async with AsyncClient(stand_in.address) as nf:
            stand_in.script = [hang, SHED, LOST]
            stuck = asyncio.create_task(nf.list_collections())
            while len(stand_in.script) == 3:
                await asyncio.sleep(0.01)
            assert await nf.list_collections() == []
            stuck.cancel()
            await asyncio.wait([stuck])
            return stuck.cancelled()

    assert asyncio.run(main())
    assert len(stand_in.requests) == 4


@pytest.mark.parametrize("existing", ["skip", "error"])
def test_a_server_that_does_not_know_existing_is_given_nothing_to_replace(
    stand_in, connect, existing
):
    with pytest.raises(FailedPreconditionError, match="too old"):
        connect().collection("c").upsert("a", [1], existing=existing)
    (request,) = map(items_pb2.UpsertRequest.FromString, stand_in.requests)
    assert not request.HasField("items")
