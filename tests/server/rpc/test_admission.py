"""Admission, slots and memory: a real gRPC server in this process, with answers that tests hold."""

import gc
import threading
import weakref
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from grpc import StatusCode

from nearfold.index.cancellation import wait_until
from nearfold.index.errors import InvalidInputError
from nearfold.index.limits import reserve_memory
from nearfold.index.maintenance.planner import Maintenance
from nearfold.server.auth import Right
from nearfold.server.config import Config
from nearfold.server.rpc import admission, memory, watchdog
from nearfold.server.rpc.dispatch import Dispatcher
from nearfold.server.rpc.methods import POLICIES, Policy, QueueSpec, all_methods, path_of
from nearfold.server.telemetry.prometheus import CALLS
from nearfold.v1 import SEARCH_COUNT
from nearfold.v1.collections_pb2 import SnapshotResponse
from nearfold.v1.items_pb2 import GetRequest
from tests.index.stores import filled
from tests.server.wire import UNREAD, eventually, stalled

METHODS = {method.name: method for method in all_methods()}
GET, SNAPSHOT = path_of(METHODS["Get"]), path_of(METHODS["Snapshot"])
MIB = 1 << 20


def named(name):
    return GetRequest(collection=name).SerializeToString()


def is_shed(call):
    return "grpc-retry-pushback-ms" in dict(call.trailing_metadata())


@pytest.fixture
def serve(monkeypatch):
    """Serves one method with `answer`, in a queue of its own."""
    with ExitStack() as stack:

        def start(method, answer, slots, capacity=100, watched=True):
            spec = QueueSpec("some", slots, capacity=capacity)
            monkeypatch.setitem(POLICIES, method, Policy(Right.READ, spec))
            dispatcher = Dispatcher(Config(data="", address="", runtime=""))
            dispatcher.add(METHODS[method], answer)
            options = [*UNREAD, ("grpc.max_receive_message_length", -1)]
            server = grpc.server(dispatcher.inline, [dispatcher], options=options)
            address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start()
            stopped = threading.Event()
            stack.callback(stopped.set)
            stack.callback(lambda: server.stop(0).wait())
            if watched:
                threading.Thread(target=dispatcher.watchdog.run, args=(stopped,)).start()

            def connect():
                return stack.enter_context(grpc.insecure_channel(address, options))

            channel = connect()
            return SimpleNamespace(
                queue=dispatcher.queues[spec],
                budget=dispatcher.budget,
                connect=connect,
                channel=channel,
                get=channel.unary_unary(GET),
            )

        yield start


class Held:
    """An answer that notes each request's name, and returns only once it is let go."""

    def __init__(self):
        self.begun, self.go = [], threading.Event()

    def __call__(self, request):
        self.begun.append(request.collection)
        self.go.wait()
        return request


def test_calls_past_the_queue_are_shed_and_the_rest_are_answered(serve):
    server = serve("Get", held := Held(), slots=2, capacity=3)
    calls = [server.get.future(named("a")) for _ in range(2)]
    eventually(lambda: len(held.begun) == 2)
    calls += [server.get.future(named("b")) for _ in range(5)]
    eventually(lambda: sum(call.done() for call in calls) == 2)
    assert all(is_shed(call) for call in calls if call.done())
    held.go.set()
    assert sum(call.code() is StatusCode.OK for call in calls) == len(held.begun) == 5


def test_connections_take_turns_and_a_full_queue_sheds_from_the_busiest(serve):
    server = serve("Get", held := Held(), slots=1, capacity=5)
    many = [server.get.future(named("first"))]
    eventually(lambda: held.begun)
    many += [server.get.future(named("many")) for _ in range(5)]
    eventually(lambda: len(server.queue._backlog) == 5)
    lone = server.connect().unary_unary(GET).future(named("lone"))
    (shed,) = eventually(lambda: [call for call in many if call.done()])
    held.go.set()
    assert is_shed(shed)
    assert [call.code() for call in [lone, *many]].count(StatusCode.OK) == 6
    assert held.begun == ["first", "many", "lone", "many", "many", "many"]


def test_a_burst_of_silent_calls_makes_way_for_another_connection_at_once(serve, monkeypatch):
    """None of the burst is old enough to be cut off, so nothing else would free a slot."""
    monkeypatch.setattr(admission, "MAX_PARKED", 4)
    monkeypatch.setattr(admission, "_SPARED_SECONDS", 1000)
    server = serve("Get", lambda request: request, slots=2)
    with ExitStack() as silence:
        with stalled(server.connect(), GET, 1) as (parked,):
            eventually(lambda: server.queue.waiting() and server.queue.free_slots == 2)
            burst = silence.enter_context(stalled(server.channel, GET, 30))
            eventually(lambda: (len(server.queue.waiting()), len(server.queue._backlog)) == (6, 25))
        assert parked.result(timeout=30) == b""
        assert server.connect().unary_unary(GET)(named("a"), timeout=30) == named("a")
    assert all(call.code() is StatusCode.OK or is_shed(call) for call in burst)


def test_a_call_is_shed_for_queueing_too_long_but_not_for_arriving_slowly(serve):
    server = serve("Get", held := Held(), slots=1)
    with stalled(server.channel, GET, 1, then=named("slow")) as (slow,):
        eventually(lambda: server.queue.waiting() and server.queue.free_slots == 1)
        first = server.get.future(named("first"))
        eventually(lambda: held.begun)
        queued = server.get.future(named("queued"))
        eventually(lambda: server.queue._backlog)
        server.queue.spec = server.queue.spec._replace(max_wait=0)
    held.go.set()
    assert (first.code(), slow.code(), is_shed(queued)) == (StatusCode.OK, StatusCode.OK, True)
    assert held.begun == ["first", "slow"]


def test_a_call_whose_deadline_passes_in_the_queue_is_never_run(serve):
    server = serve("Get", held := Held(), slots=1)
    first = server.get.future(named("first"))
    eventually(lambda: held.begun)
    late = server.get.future(named("late"), timeout=0.2)
    assert late.code() is StatusCode.DEADLINE_EXCEEDED
    with stalled(server.channel, GET, 1, then=named("last")) as (last,):
        eventually(
            lambda: len(server.queue._backlog) == 2
        )  # So the server has heard of the deadline.
    held.go.set()
    assert first.code() is last.code() is StatusCode.OK
    assert held.begun == ["first", "last"]


def test_parked_calls_that_go_on_together_still_take_turns(serve):
    server = serve("Get", held := Held(), slots=2)
    with stalled(server.channel, GET, 7, then=named("a")) as calls:
        eventually(lambda: len(server.queue.waiting()) == 7 and server.queue.free_slots == 2)
    eventually(lambda: len(held.begun) + len(server.queue._resuming) == 7)
    assert len(held.begun) == 2
    held.go.set()
    assert {call.code() for call in calls} == {StatusCode.OK}
    eventually(lambda: server.queue.free_slots == 2)


def test_too_many_parked_calls_cost_the_connection_that_has_the_most(serve, monkeypatch):
    monkeypatch.setattr(admission, "MAX_PARKED", 4)
    server = serve("Get", lambda request: request, slots=2)
    with stalled(server.channel, GET, 1) as (lone,):
        eventually(server.queue.waiting)
        with stalled(server.connect(), GET, 10) as many:
            eventually(lambda: sum(call.done() for call in many) == 7)
            assert all(is_shed(call) for call in many if call.done())
            assert server.get(named("a")) == named("a")
    assert lone.code() is StatusCode.OK


def test_calls_that_wait_for_a_build_leave_their_slots_to_others(serve, database):
    photos = filled(database, 300)

    def answer(request):
        if request.collection:
            photos.build()
        return request

    server = serve("Get", answer, slots=2)
    builds = [server.get.future(named("photos")) for _ in range(5)]
    eventually(lambda: photos.store.view().state.builds_asked == 5, seconds=30)
    assert server.get(b"", timeout=30) == b""
    assert not any(call.done() for call in builds)
    Maintenance(photos.store).tend()
    assert {call.code() for call in builds} == {StatusCode.OK}
    eventually(lambda: server.queue.free_slots == 2)


def test_too_many_calls_that_wait_for_a_build_are_shed(serve, monkeypatch):
    monkeypatch.setattr(admission, "MAX_PARKED", 2)
    built = threading.Event()
    server = serve("Get", lambda request: wait_until(built.is_set, 0.01) or request, slots=1)
    calls = [server.get.future(b"") for _ in range(3)]
    (shed,) = eventually(lambda: [call for call in calls if call.done()])
    built.set()
    assert is_shed(shed)
    assert "the build goes on" in shed.details()
    assert [call.code() for call in calls].count(StatusCode.OK) == 2


def test_requests_that_are_sent_in_part_are_shed_once_they_take_much_memory(serve, monkeypatch):
    used = [100 * MIB]
    monkeypatch.setattr(watchdog.resources, "private_bytes", lambda: used[0])
    server = serve("Get", lambda request: request, slots=2)
    with stalled(server.channel, GET, 10) as calls:
        eventually(lambda: len(server.queue.waiting()) == 10 and server.queue.free_slots == 2)
        monkeypatch.setattr(admission, "_SPARED_SECONDS", 0)
        used[0] += 1000 * MIB
        eventually(lambda: sum(call.done() for call in calls) == 6)
    assert [is_shed(call) for call in calls].count(True) == 6
    assert [call.code() for call in calls].count(StatusCode.OK) == 4


def test_large_replies_are_made_a_few_at_a_time_and_small_ones_do_not_wait(serve):
    held = Held()

    def answer(request):
        reserve_memory(int(request.collection))
        return held(request) if int(request.collection) > MIB else request

    server = serve("Get", answer, slots=4)
    calls = [server.get.future(named(str(60 * MIB))) for _ in range(8)]
    eventually(lambda: len(held.begun) + len(server.queue.waiting()) == 8)
    assert server.get(named(str(MIB))) == named(str(MIB))
    assert len(held.begun) == 2
    held.go.set()
    assert {call.code() for call in calls} == {StatusCode.OK}
    eventually(lambda: server.budget.held() == 0)


def test_large_requests_are_worked_on_a_few_at_a_time(serve, monkeypatch):
    monkeypatch.setattr(memory, "BUDGET_BYTES", 30 * MIB)
    server = serve("Get", held := Held(), slots=8, watched=False)
    request = GetRequest(ids=["x" * 5 * MIB]).SerializeToString()
    calls = [server.get.future(request) for _ in range(3)]
    eventually(lambda: server.budget._refused and len(held.begun) == 2)
    held.go.set()
    assert {call.code() for call in calls} == {StatusCode.OK}


@pytest.mark.parametrize(("method", "mib"), [("Get", 8), ("Snapshot", 16)])
def test_an_unread_reply_is_cut_off_only_when_its_memory_is_needed(serve, monkeypatch, method, mib):
    path = path_of(METHODS[method])
    monkeypatch.setattr(memory, "BUDGET_BYTES", mib * MIB)
    monkeypatch.setattr(memory, "transfer_seconds", lambda _: 0)

    def large(_):
        reserve_memory(5 * MIB)
        reply = SnapshotResponse(data=bytes(5 * MIB))
        return reply if method == "Get" else iter([reply])

    server = serve(method, large, slots=2)
    patient = server.connect().unary_stream(path)(b"")
    eventually(lambda: server.budget._unread)
    assert len(next(patient)) > 5 * MIB
    eventually(lambda: not server.budget.held())

    slow = server.connect().unary_stream(path)(b"")
    eventually(lambda: server.budget._unread)
    monkeypatch.setattr(memory, "transfer_seconds", lambda _: 1000)
    assert len(next(server.channel.unary_stream(path)(b""))) > 5 * MIB
    with pytest.raises(grpc.RpcError) as failure:
        list(slow)
    assert failure.value.code() is StatusCode.RESOURCE_EXHAUSTED
    assert "read too slowly" in failure.value.details()


def test_a_failed_call_frees_what_it_held_without_the_garbage_collector(serve):
    alive = weakref.WeakSet()

    def refuse(_):
        alive.add(decoded := Held())
        error = InvalidInputError(f"not a {type(decoded)}")  # With its frame, it forms a cycle.
        raise error

    server = serve("Get", refuse, slots=1)
    gc.disable()
    try:
        assert server.get.future(b"").code() is StatusCode.INVALID_ARGUMENT
        eventually(lambda: not alive, seconds=10)
    finally:
        gc.enable()


def test_a_stream_that_its_caller_drops_is_counted_and_logged(serve, caplog):
    def counted():
        return sum(CALLS["Snapshot"]["CANCELLED"].counts)

    caplog.set_level("INFO", "nearfold")
    server = serve("Snapshot", lambda _: iter([SnapshotResponse(data=bytes(MIB))] * 100), slots=1)
    before, stream = counted(), server.channel.unary_stream(SNAPSHOT)(b"")
    next(stream)
    eventually(lambda: server.queue.waiting() and server.queue.free_slots)
    stream.cancel()
    (record,) = eventually(lambda: caplog.records)
    assert (record.fields["method"], record.fields["status"]) == ("Snapshot", "CANCELLED")
    assert counted() == before + 1


def test_callers_who_never_send_a_request_hold_no_search_up(serve):
    server = serve("Get", lambda request: request, slots=8, watched=False)
    with stalled(server.channel, GET, 5):
        eventually(lambda: len(server.queue.waiting()) == 5)
        assert server.get(b"", timeout=30) == b""


def test_a_queue_and_the_metrics_count_the_searches_that_a_call_carries(serve):
    release = threading.Event()
    server = serve("SearchMany", lambda request: release.wait() and request, slots=1, capacity=40)
    many = server.channel.unary_unary(path_of(METHODS["SearchMany"]))
    shed_before = sum(CALLS["Search"]["SHED"].counts)
    calls = [many.future(b"", metadata=[(SEARCH_COUNT, "20")]) for _ in range(4)]
    eventually(lambda: any(call.done() for call in calls))
    release.set()
    assert sorted(call.code().name for call in calls) == ["OK", "OK", "OK", "RESOURCE_EXHAUSTED"]
    assert sum(CALLS["Search"]["SHED"].counts) == shed_before + 20


def test_the_connection_with_the_most_searches_queued_is_the_one_that_is_shed():
    backlog = admission._Backlog(1024)
    calls = [SimpleNamespace(peer="a", weight=128) for _ in range(7)]
    calls += [SimpleNamespace(peer="b", weight=1) for _ in range(200)]
    assert [dropped.peer for call in calls for dropped in backlog.push(call)] == ["a"]
    assert [backlog.pop().peer for _ in range(4)] == [*"abab"]
    assert len(backlog) == 4 * 128 + 198


def test_a_call_that_waited_for_memory_ends_though_the_slots_holder_waits_for_it(
    serve, monkeypatch
):
    following, done = threading.Event(), threading.Event()

    def answer(request):
        if request.collection == "leader":
            reserve_memory(MIB)
            done.set()
        else:
            following.set()
            done.wait()
        return request

    server = serve("Get", answer, slots=1)
    monkeypatch.setattr(server.budget, "grant", lambda call: call.size < MIB or following.is_set())
    leader = server.get.future(named("leader"), timeout=30)
    eventually(lambda: any(call.wait.name == "MEMORY" for call in server.queue.waiting()))
    assert server.get(named("follower"), timeout=30)
    assert leader.result()
