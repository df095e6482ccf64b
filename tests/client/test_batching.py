"""The client joins waiting searches, and each still has its own answer, deadline and error."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from nearfold.client import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    NearfoldError,
    batching,
)
from nearfold.server.processes.supervisor import Server
from nearfold.v1 import SEARCH_COUNT
from nearfold.v1 import search_pb2 as pb
from nearfold.v1.search_pb2_grpc import SearchServiceServicer, add_SearchServiceServicer_to_server
from tests.server.wire import eventually


class Echo(SearchServiceServicer):
    """Its hit is the `like` of the search. A call with one that begins with "hold" waits."""

    def __init__(self):
        self.calls, self.cancelled, self.let_go = [], [], threading.Event()
        self.sheds = 0

    def _serve(self, method, searches, context):
        names = [search.like for search in searches]
        self.calls.append((method, names))
        while any(name.startswith("hold") for name in names) and not self.let_go.wait(0.005):
            if not context.is_active():
                self.cancelled.append(names)
                break
        return pb.Hits(items={"ids": names}, distances=[0] * len(names))

    def Search(self, request, context):
        return pb.SearchResponse(hits=self._serve("Search", [request], context))

    def SearchMany(self, request, context):
        count = len(request.searches)
        assert dict(context.invocation_metadata())[SEARCH_COUNT] == str(count)
        if self.sheds:
            self.sheds -= 1
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "1")])
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "overloaded")
        hits, reply = self._serve("SearchMany", request.searches, context), pb.SearchManyResponse()
        for at, name in enumerate(hits.items.ids):
            one = {"hits": {"items": {"ids": [name]}, "distances": [0]}, "counts": [1]}
            result = {"postponed": True} if name == "slow" else {"found": one}
            reply.outcomes.add(searches=[at], **result)
        return reply


@pytest.fixture
def echo(monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAIT_SECONDS", 1000)
    service, server = Echo(), grpc.server(ThreadPoolExecutor(16))
    add_SearchServiceServicer_to_server(service, server)
    service.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield service
    service.let_go.set()
    server.stop(0).wait()


async def until(condition):
    await asyncio.to_thread(eventually, condition)


def start(nf, *names):
    return [asyncio.create_task(nf.collection("c").search(like=name)) for name in names]


async def ids_of(tasks):
    return [hits.ids[0] for hits in await asyncio.gather(*tasks)]


def test_a_lone_search_is_a_plain_call_and_never_waits(echo):
    with Client(echo.address) as nf:
        assert [nf.collection("c").search(like=name).ids for name in "ab"] == [["a"], ["b"]]
    assert echo.calls == [("Search", ["a"]), ("Search", ["b"])]


def test_threads_that_wait_behind_calls_in_flight_share_the_next_call(echo):
    with Client(echo.address) as nf, ThreadPoolExecutor(7) as pool:

        def search(name):
            return pool.submit(lambda: nf.collection("c").search(like=name).ids[0])

        held = [search("hold 1"), search("hold 2")]
        eventually(lambda: len(echo.calls) == 2)
        waiting = [search(name) for name in "abcde"]
        eventually(lambda: nf._inner._link.channels.batcher()._callers == 7)
        echo.let_go.set()
        assert [each.result() for each in held + waiting] == ["hold 1", "hold 2", *"abcde"]
    ((method, names),) = echo.calls[2:]
    assert (method, sorted(names)) == ("SearchMany", [*"abcde"])


def test_slow_calls_in_flight_hold_up_no_later_search(echo, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAIT_SECONDS", 0.003)

    async def main():
        async with AsyncClient(echo.address) as nf:
            held = start(nf, "hold 1", "hold 2")
            assert await ids_of(start(nf, *"abc")) == [*"abc"]
            assert not any(task.done() for task in held)
            echo.let_go.set()
            await ids_of(held)

    asyncio.run(main())


def test_a_postponed_search_goes_again_alone_and_a_shed_batch_is_retried(echo):
    async def main():
        async with AsyncClient(echo.address) as nf:
            names = ["a", "b", "c", "slow", "d"]
            assert await ids_of(start(nf, *names)) == names
            alone = [("Search", [name]) for name in ("a", "b", "slow")]
            assert sorted(echo.calls) == [*alone, ("SearchMany", names[2:])]
            echo.sheds = 1
            assert await ids_of(start(nf, *"abcde")) == [*"abcde"]
            assert not echo.sheds

    asyncio.run(main())


def test_a_cancelled_search_leaves_the_others_and_the_last_one_cancels_their_call(echo):
    async def main():
        async with AsyncClient(echo.address) as nf:
            tasks = start(nf, "a", "b", "never sent", "hold first", "hold last")
            await asyncio.sleep(0)
            tasks[2].cancel()
            await until(lambda: len(echo.calls) == 3)
            assert ("SearchMany", ["hold first", "hold last"]) in echo.calls
            tasks[3].cancel()
            assert await ids_of(start(nf, "c")) == ["c"]
            assert not echo.cancelled
            tasks[4].cancel()
            await until(lambda: echo.cancelled)

            tasks = start(nf, "a", "b", "hold first", "hold last")
            await until(lambda: len(echo.calls) == 7)
            tasks[2].cancel()
            echo.let_go.set()
            assert await ids_of(tasks[3:]) == ["hold last"]
            batcher = nf._link.channels.batcher()
            assert (batcher._callers, batcher._returning, batcher._in_flight) == (0, 0, [])

    asyncio.run(main())


def test_each_search_of_a_batch_has_its_own_deadline(echo):
    async def main():
        async with AsyncClient(echo.address, timeout=600) as nf:
            tasks = start(nf, "a", "b", "hold patient")
            await asyncio.sleep(0)
            nf._link.timeout = 0.2
            with pytest.raises(DeadlineExceededError):
                await nf.collection("c").search(like="hold hasty")
            echo.let_go.set()
            assert await ids_of(tasks) == ["a", "b", "hold patient"]

    asyncio.run(main())


def test_closing_the_client_ends_the_searches_that_wait(echo):
    async def main():
        nf = AsyncClient(echo.address)
        tasks = start(nf, "hold 1", "hold 2", "a", "b")
        await until(lambda: len(echo.calls) == 2)
        await nf.close()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert [type(each) for each in outcomes[2:]] == [FailedPreconditionError] * 2

    asyncio.run(main())


def test_concurrent_callers_see_their_own_writes_and_errors_and_reach_every_worker(tmp_path):
    def caller(items, number):
        for step in range(20):
            vector = [1000 * number + step, 0]
            items.upsert([f"{number}"], [vector], [{"step": step}])
            hits = items.search(vector, k=1)
            assert (hits.ids, hits.payloads) == ([f"{number}"], [{"step": step}])
            with pytest.raises(NearfoldError, match=f"has {3 + number} values") as refused:
                items.search(np.ones(3 + number))
            assert refused.value.request_id

    with Server(tmp_path, workers=2) as server, Client(server.address) as nf:
        items = nf.create_collection("c", dim=2, metric="l2")
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(caller, [items] * 16, range(16)))

            def reaches_both():
                list(pool.map(items.search, np.ones((200, 2))))
                return nf._inner._link.channels.batcher().pool.workers == 2

            eventually(reaches_both)
        assert len(nf._inner._link.channels.batcher().pool._open) == 2


def test_a_batch_whose_task_is_cancelled_before_it_starts_holds_up_no_later_search(echo):
    async def main():
        async with AsyncClient(echo.address) as nf:
            start(nf, *"abc")
            await asyncio.sleep(0)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.wait(others)
            assert await asyncio.wait_for(ids_of(start(nf, *"def")), 60) == [*"def"]

    asyncio.run(main())
