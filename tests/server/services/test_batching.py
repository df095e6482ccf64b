"""`SearchMany` answers each search as `Search` would, and lets none hold up the rest."""

import numpy as np
import pytest
from grpc import RpcError, StatusCode
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.client.where import to_filter
from nearfold.index.cancellation import checkpoint
from nearfold.server.logs import current_call
from nearfold.server.rpc.methods import MAX_SEARCHES
from nearfold.server.services import batching
from nearfold.server.telemetry.prometheus import CALLS
from nearfold.v1 import search_pb2 as pb
from nearfold.v1.search_pb2_grpc import SearchServiceStub
from tests.index.stores import DIM, filled
from tests.server.wire import connect

pytestmark = pytest.mark.sharded_too
VECTORS = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)


@pytest.fixture(scope="module")
def stub(server):
    with connect(server) as channel:
        yield SearchServiceStub(channel)


@pytest.fixture(scope="module")
def names(create):
    made = [create(3), create(3, "cosine")]
    for collection in made:
        collection.upsert(range(60), VECTORS, [{"odd": row % 2, "n": row} for row in range(60)])
    return [*(collection.name for collection in made), "missing"]


QUERIES = [
    *({"vector": {"packed": vector.tobytes()}} for vector in VECTORS[:4]),
    {"vector": {"packed": np.float32([np.nan, 0, 0]).tobytes()}},
    {"vector": {"packed": bytes(8)}},
    {"vector": {"packed": bytes(13)}},
    {"vector": {"values": [1, 2, 3]}},
    {"vector": {"packed": VECTORS[0].tobytes()}, "relevant": [{"id": "5"}]},
    {"vector": {"packed": VECTORS[1].tobytes(), "values": [1, 2, 3]}},
    {"vector": {"packed": VECTORS[2].tobytes()}, "method": {"name": "mars"}},
    {"vector": {"packed": VECTORS[2].tobytes()}, "method": {"name": "unknown"}},
    {"like": "7"},
    {"like": "no such item"},
    {},
]
OPTIONS = [
    {},
    {},
    {"options": {"k": 0}},
    {"options": {"k": 3, "filter": to_filter({"odd": 1})}, "parts": {"vectors": True}},
    {"options": {"group_by": "odd"}, "parts": {"omit_payloads": True}},
]


def alone(stub, search):
    try:
        hits = stub.Search(search).hits
    except RpcError as error:
        return error.code().value[0], error.details()
    return columns(hits, slice(None))


def columns(hits, rows):
    vectors = np.frombuffer(hits.items.vectors.packed, np.float32).reshape(-1, 3)
    listed = hits.items.ids, hits.items.payloads, hits.distances, hits.relevance, vectors.tolist()
    return [column[rows] for column in listed]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 1, 2]), *map(st.sampled_from, (QUERIES, OPTIONS))))
)
def test_each_search_gets_what_it_would_alone(stub, names, asked):
    searches = [
        pb.SearchRequest(collection=names[at], **query, **more) for at, query, more in asked
    ]
    expected, answered = [alone(stub, search) for search in searches], []
    for outcome in stub.SearchMany(pb.SearchManyRequest(searches=searches)).outcomes:
        edges = np.cumsum([0, *outcome.found.counts])
        for at, position in enumerate(outcome.searches):
            answered.append(position)
            if outcome.HasField("found"):
                assert columns(outcome.found.hits, slice(*edges[at : at + 2])) == expected[position]
            elif not outcome.postponed:
                assert (outcome.error.code, outcome.error.message) == expected[position]
    assert sorted(answered) == list(range(len(searches)))


def test_too_many_searches_are_refused(stub):
    with pytest.raises(RpcError) as refused:
        stub.SearchMany(pb.SearchManyRequest(searches=[{}] * (MAX_SEARCHES + 1)))
    assert refused.value.code() is StatusCode.INVALID_ARGUMENT


@pytest.fixture
def outcomes(database, monkeypatch):
    """Answers searches in this process, on a clock that only a search with k = 99 moves."""
    filled(database, 100)
    clock, search = [0.0], batching.search

    def slow_at_99(collection, queries, options, *rest):
        clock[0] += options.k == 99
        checkpoint()
        return search(collection, queries, options, *rest)

    monkeypatch.setattr(batching, "search", slow_at_99)
    monkeypatch.setattr(batching, "monotonic", lambda: 0)
    monkeypatch.setattr(batching, "thread_time", lambda: clock[0])
    token = current_call.set((0, {}))

    def answer(*options):
        vector, reply = {"packed": bytes(4 * DIM)}, pb.SearchManyResponse()
        searches = [
            pb.SearchRequest(collection="photos", vector=vector, options=o) for o in options
        ]
        batching.BatchRunner(database).answer_all(batching.Batch.of(searches), reply)
        return [(each.searches, each.WhichOneof("result")) for each in reply.outcomes]

    yield answer
    current_call.reset(token)


def test_a_slow_search_is_postponed_unless_all_are_alike(outcomes):
    assert outcomes({"k": 1}, {"k": 99}, {"k": 1}) == [([0, 2], "found"), ([1], "postponed")]
    assert outcomes({"k": 99}, {"k": 99}) == [([0, 1], "found")]


def test_so_is_one_that_must_first_load_a_field_or_open_a_collection(outcomes, database):
    filtered = {"filter": to_filter({"n": 3})}
    assert outcomes(filtered, {}) == [([0], "postponed"), ([1], "found")]
    assert outcomes(filtered) == [([0], "found")]
    assert outcomes(filtered, {}) == [([0], "found"), ([1], "found")]
    database.cache.close()
    assert outcomes(filtered, {}) == [([0], "postponed"), ([1], "postponed")]


def test_metrics_count_the_searches_that_were_answered(outcomes):
    before = sum(CALLS["Search"]["OK"].counts)
    outcomes({}, {}, {}, {"k": 99})
    assert sum(CALLS["Search"]["OK"].counts) == before + 3


def test_alike_calls_that_are_merged_each_get_their_own_hits(database):
    filled(database, 100)
    queries = np.random.default_rng(0).normal(size=(6, DIM)).astype(np.float32)
    searches = [
        pb.SearchRequest(collection="photos", vector={"packed": query.tobytes()})
        for query in queries
    ]
    batches = [batching.Batch.of(part)[0] for part in (searches[:1], searches[1:4], searches[4:])]
    for batch, hits in zip(
        batches, batching.BatchRunner(database)._run_together(batches), strict=True
    ):
        own = batch.run(database)
        assert (hits.items, hits.counts) == (own.items, own.counts)
        np.testing.assert_array_equal(hits.distances, own.distances)


def test_searches_that_share_no_work_are_not_one_batch_that_no_time_slice_would_bound():
    marked = {"vector": {"packed": bytes(12)}, "relevant": [{"id": "5"}]}
    long = {"text": "word " * 50}
    searches = [pb.SearchRequest(**each) for each in [{"like": "7"}, marked, long] * 2]
    assert [batch.positions for batch in batching.Batch.of(searches)] == [[n] for n in range(6)]
