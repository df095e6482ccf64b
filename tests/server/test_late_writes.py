"""A write that its caller saw fail never lands after the caller's next one."""

import asyncio
import fcntl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest

from nearfold.client import AsyncClient, Client, NearfoldError
from nearfold.client.link import Link
from nearfold.index.items import Parts
from nearfold.index.storage.files import locked
from nearfold.index.storage.witness import WITNESS
from nearfold.server import Server
from nearfold.v1 import items_pb2, items_pb2_grpc
from tests.index.stores import started
from tests.server.wire import connect, ended, eventually, http

pytestmark = pytest.mark.sharded_too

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


def test_a_write_that_is_fenced_off_with_another_threads_is_made_once(server, create, monkeypatch):
    items, start = create(1), Link._start

    def overtaken(*arguments):
        monkeypatch.undo()
        given_up(WRITES["Patch"], items.name, "lost")
        items.upsert("other", [1])  # On shards, it tells only one of the new epoch.
        return start(*arguments)

    monkeypatch.setattr(Link, "_start", overtaken)
    assert items.upsert(IDS, [[1]] * 8, existing="error").added == 8


def test_writes_that_time_out_or_are_cancelled_behind_the_lock_are_dropped(tmp_path):
    with ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path, http="127.0.0.1:0"))
        items = stack.enter_context(Client(server.address)).create_collection("c", dim=1)
        items.upsert("a", [1], [{"v": "kept"}])
        stub = items_pb2_grpc.ItemServiceStub(stack.enter_context(connect(server)))
        (lock,) = tmp_path.glob(f"collections/*/{WITNESS}")
        upsert = {"ids": ["a"], "vectors": {"rows": [{"values": [2]}]}}

        with locked(lock, fcntl.LOCK_EX):
            patch = stub.Patch.future(
                items_pb2.PatchRequest(collection="c", ids=["a"], patches=['{"v": "late"}'])
            )
            with suppress(grpc.RpcError):
                stub.Delete(items_pb2.DeleteRequest(collection="c", ids=["a"]), timeout=0.3)
            patch.cancel()
            body, soon = {"collection": "c", "items": upsert}, {"X-Timeout-Seconds": "0.3"}
            assert http(server, "/nearfold.v1.ItemService/Upsert", body, soon).status == 504
            stub.Count(items_pb2.CountRequest(collection="c"))  # It follows the cancellations.
        skip = body | {"existing": "EXISTING_SKIP"}
        assert int(http(server, "/nearfold.v1.ItemService/Upsert", skip).body["skipped"]) == 1
    with started(tmp_path) as database:  # The server has ended, and so has every call.
        assert database.collection("c").get(["a"], Parts()).payloads == ['{"v":"kept"}']
