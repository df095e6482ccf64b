"""A client reconnects wherever it finds itself: in a copy, another process or another loop."""

import asyncio
import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from nearfold.client import (
    AsyncClient,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    Tls,
)

COPIES = pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))], ids=["copy", "pickle"]
)


@pytest.fixture(scope="module")
def items(create):
    collection = create(1)
    collection.upsert(range(20), [[row] for row in range(20)], [{"n": n} for n in range(20)])
    return collection


@COPIES
def test_a_copy_has_connections_of_its_own(server, items, copied):
    with Client(server.address, timeout=7) as nf:
        collection = nf.collection(items.name)
        session = collection.start_session([3], k=2)
        client, collection, session = copied((nf, collection, session))
    assert collection.search([5], k=1).ids == ["5"]
    assert session.page.payloads == [{"n": 3}, {"n": 2}]
    assert set(session.more().ids) == {"1", "4"}
    assert client._inner._link.timeout == 7
    client.close()
    with pytest.raises(FailedPreconditionError, match="closed"):
        collection.count()
    assert copied(collection).count() == 20


@COPIES
def test_an_error_can_be_passed_between_processes(nf, copied):
    with pytest.raises(NotFoundError) as caught:
        nf.collection("absent").count()
    error = copied(caught.value)
    assert (str(error), vars(error)) == (str(caught.value), vars(caught.value))


def test_a_pickle_holds_no_key_that_came_from_the_environment(monkeypatch):
    def key_of(client):
        return dict(client._link.channels._endpoint.metadata)["authorization"]

    monkeypatch.setenv("NEARFOLD_API_KEY", "first-secret")
    implied, given = AsyncClient(), AsyncClient(api_key="given")
    monkeypatch.setenv("NEARFOLD_API_KEY", "second")
    assert b"first-secret" not in pickle.dumps(implied)
    assert key_of(pickle.loads(pickle.dumps(implied))) == "Bearer second"
    assert key_of(pickle.loads(pickle.dumps(given))) == "Bearer given"
    assert key_of(copy.deepcopy(implied)) == "Bearer first-secret"


def test_a_pickle_loads_where_its_tls_files_are_missing_and_says_so_on_use(server, tmp_path):
    trustme.CA().cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    saved = pickle.dumps(Client(server.address, tls=Tls(ca=ca)))
    ca.unlink()
    nf = pickle.loads(saved)  # An error here would hang a `multiprocessing.Pool`.
    with pytest.raises(InvalidArgumentError, match=r"ca\.pem"):
        nf.list_collections()


FORKING = """
import multiprocessing, sys
from nearfold.client import Client

items = Client(sys.argv[1], timeout=30).collection(sys.argv[2])

def inherited(value):
    return items.search([value], k=1)

print(inherited(0).ids)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print([hits.ids[0] for hits in pool.map(inherited, [1, 2, 3])])
    print(pool.apply(items.count))
print(inherited(4).ids)
"""


def test_a_client_that_is_in_use_works_on_both_sides_of_a_fork(server, items):
    command = [sys.executable, "-c", FORKING, server.address, items.name]
    printed = subprocess.check_output(command, text=True, timeout=120)
    assert printed.splitlines() == ["['0']", "['1', '2', '3']", "20", "['4']"]


async def nearest_to_each(collection):
    found = await asyncio.gather(*(collection.search([row], k=1) for row in range(20)))
    return [int(hits.ids[0]) for hits in found]


def test_an_asyncio_client_goes_from_loop_to_loop_and_keeps_none_that_ended(server, items):
    nf = AsyncClient(server.address)
    for _ in range(3):
        assert asyncio.run(nearest_to_each(nf.collection(items.name))) == list(range(20))
    assert len(nf._link.channels._batchers) == 1
    asyncio.run(nf.close())
    with pytest.raises(FailedPreconditionError, match="closed"):
        asyncio.run(nf.list_collections())


def test_an_asyncio_client_serves_the_loops_of_several_threads_at_once(server, items):
    collection = AsyncClient(server.address).collection(items.name)
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(lambda _: asyncio.run(nearest_to_each(collection)), range(9))
    assert list(found) == [list(range(20))] * 9
