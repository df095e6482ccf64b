"""A write that its caller saw fail never lands after the caller's next one."""

import asyncio
import fcntl
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import grpc
import pytest

from nearfold.client import AsyncClient, Client, NearfoldError
from nearfold.client.channels import Channel
from nearfold.client.fencing import this_process
from nearfold.index.storage.disk.files import locked
from nearfold.server.processes.supervisor import Server
from nearfold.v1 import items_pb2, items_pb2_grpc
from nearfold.v1.collections_pb2 import DropCollectionRequest
from tests.index.stores import joined
from tests.server.wire import connect, ended, eventually, http

pytestmark = pytest.mark.sharded_too(on_ray=True)

UPSERT = "/nearfold.v1.ItemService/Upsert"
IDS = list("abcdefgh")
WRITES = {
    "Upsert": lambda items: items.upsert(IDS, [[0]] * 8, [{"v": "late"}] * 8),
    "Patch": lambda items: items.patch(IDS, {"v": "late"}),
    "Delete": lambda items: items.delete(where={"v": {"$exists": True}}),
}


class SlowNetwork(grpc.GenericRpcHandler):
    """Takes a request, and keeps it for the test to deliver later."""

    def __init__(self, drops_the_connection):
        self.drops, self.arrived = drops_the_connection, threading.Event()

    def service(self, details):
        self.path = details.method
        return grpc.unary_unary_rpc_method_handler(self._keep)

    def _keep(self, request, context):
        self.request = request
        self.arrived.set()
        eventually(lambda: self.drops or not context.is_active())
        context.abort(grpc.StatusCode.UNAVAILABLE, "connection reset")


def given_up(write, name, how):
    """The path and bytes of a write that this process sends, and then sees fail."""
    network = SlowNetwork(how == "lost")
    relay = grpc.server(ThreadPoolExecutor(1), [network])
    address = f"127.0.0.1:{relay.add_insecure_port('127.0.0.1:0')}"
    relay.start()

    async def send():
        async with AsyncClient(address, timeout=0.2 if how == "deadline" else None) as nf:
            task = asyncio.create_task(write(nf.collection(name)))
            if how == "cancel":
                await asyncio.to_thread(network.arrived.wait)
                task.cancel()
            with pytest.raises((NearfoldError, asyncio.CancelledError)):
                await task

    while not network.arrived.is_set():  # On a busy machine the deadline may come first.
        asyncio.run(send())
    relay.stop(0).wait()
    return network.path, network.request


@pytest.mark.parametrize(
    ("kind", "how"), [("Upsert", "lost"), ("Patch", "deadline"), ("Delete", "cancel")]
)
def test_a_write_that_arrives_late_is_refused_though_the_server_heard_of_no_failure(
    server, create, kind, how
):
    items = create(1)
    path, request = given_up(WRITES[kind], items.name, how)
    items.upsert(IDS, [[1]] * 8, [{"v": "new"}] * 8)
    with connect(server) as channel:
        assert ended(channel, path, request).code() is grpc.StatusCode.ABORTED
    assert items.count({"v": "new"}) == 8


def test_a_slow_write_is_sent_once_whatever_fails_and_lands_meanwhile(server, create, monkeypatch):
    items, start, sent = create(1), Channel.start, []

    def overtaken(*arguments):
        sent.append(arguments)
        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(Channel, "start", start)
            for _ in range(2 if len(sent) == 1 else 0):
                path, request = given_up(WRITES["Upsert"], items.name, "lost")
                items.delete(IDS)
                with connect(server) as channel:
                    assert ended(channel, path, request).code() is grpc.StatusCode.ABORTED
        return start(*arguments)

    monkeypatch.setattr(Channel, "start", overtaken)
    assert items.upsert(IDS, [[1]] * 8, existing="error").added == 8
    assert len(sent) == 1


def test_a_spared_write_is_fenced_off_once_it_fails_too(server, create):
    items = create(1)
    with suppress(TimeoutError), this_process.writes.sending() as writer:
        given_up(WRITES["Patch"], items.name, "lost")
        items.upsert("a", [1])
        raise TimeoutError
    items.upsert("a", [2])
    late = items_pb2.DeleteRequest(collection=items.name, ids=["a"], writer=writer)
    with connect(server) as channel:
        failure = ended(channel, "/nearfold.v1.ItemService/Delete", late.SerializeToString())
    assert (failure.code(), items.count()) == (grpc.StatusCode.ABORTED, 1)


def test_a_process_whose_clone_has_used_its_id_takes_another(server, create):
    items = create(1)
    with this_process.writes.sending() as clone, connect(server) as channel:
        clone.number, clone.fence = 2**40 + 1, 2**40
        request = items_pb2.DeleteRequest(collection=items.name, ids=["a"], writer=clone)
        items_pb2_grpc.ItemServiceStub(channel).Delete(request)
    assert items.upsert("a", [1]).added == 1


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A server whose worker may be stopped, and its folder."""
    folder = tmp_path_factory.mktemp("late")
    with Server(folder, http="127.0.0.1:0") as server:
        yield server, folder


def ended_calls(server, method):
    counts = re.findall(
        rf'nearfold_calls_total{{.*method="{method}".*}} (\S+)', http(server, "/metrics").body
    )
    return sum(map(float, counts))


def test_writes_that_are_given_up_behind_the_lock_are_dropped_even_by_a_stopped_worker(own):
    server, folder = own
    (worker,) = (pid for pid in server.pids if "worker" in Path(f"/proc/{pid}/cmdline").read_text())
    with Client(server.address) as nf, connect(server) as channel, joined(folder) as database:
        items, stub = nf.create_collection("c", dim=1), items_pb2_grpc.ItemServiceStub(channel)
        (lock,) = folder.glob("collections/*/record.seq")
        late = items_pb2.PatchRequest(collection="c", ids=["a"], patches=['{"v": "late"}'])
        upsert = {
            "collection": "c",
            "items": {"ids": ["a"], "vectors": {"rows": [{"values": [2]}]}},
        }
        assert int(http(server, UPSERT, upsert).body["added"]) == 1

        with locked(lock, fcntl.LOCK_EX):
            cancelled = stub.Patch.future(late)
            assert http(server, UPSERT, upsert, {"X-Timeout-Seconds": "0.3"}).status == 504
            timed_out = stub.Patch.future(late, timeout=0.4)
            time.sleep(0.1)
            os.kill(worker, signal.SIGSTOP)
            cancelled.cancel()
            timed_out.exception()
        try:
            database.collection("c").patch(["a"], ['{"v": "new"}'])  # As another worker would.
        finally:
            os.kill(worker, signal.SIGCONT)

        skip = upsert | {"existing": "EXISTING_SKIP"}
        assert int(http(server, UPSERT, skip).body["skipped"]) == 1
        conditional = {"collection": "c", "conditional_items": upsert["items"]}
        assert http(server, UPSERT, conditional | {"existing": "EXISTING_ERROR"}).status == 409
        assert http(server, UPSERT, conditional | upsert).status == 400
        eventually(lambda: ended_calls(server, "Patch") == 2)
        assert items.get("a")[0].payload == {"v": "new"}


def test_a_drop_that_is_given_up_behind_the_lock_is_not_made(own):
    server, folder = own
    path = "/nearfold.v1.CollectionService/DropCollection"
    request = DropCollectionRequest(collection="kept").SerializeToString()
    with Client(server.address) as nf, connect(server) as channel, joined(folder) as database:
        nf.create_collection("kept", dim=1)
        with locked(database.catalog.sqlite.marker_path, fcntl.LOCK_EX):
            assert ended(channel, path, request, timeout=0.3).code().name == "DEADLINE_EXCEEDED"
        eventually(lambda: ended_calls(server, "DropCollection"))
        assert "kept" in nf.list_collections()
