import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from nearfold.client import (
    AlreadyExistsError,
    InvalidArgumentError,
    NotFoundError,
    Upserted,
    splitting,
)
from nearfold.v1 import items_pb2, items_pb2_grpc, search_pb2, search_pb2_grpc

pytestmark = pytest.mark.sharded_too


def contents(collection):
    return {item.id: (item.vector.tolist(), item.payload) for item in collection.scroll()}


@pytest.fixture
def three(create):
    collection = create(2, "cosine")
    collection.upsert(["a", "b", "c"], [[1, 0], [0, 2], [3, 3]], [{"n": 1}, {"n": 2}, {"n": 3}])
    return collection


def test_an_upsert_replaces_an_item_whole_and_the_last_of_a_repeated_id_counts(three):
    three.upsert(["a", "d", "d"], [[5, 5], [6, 6], [7, 7]])
    assert contents(three) == {
        "a": ([5, 5], {}),
        "b": ([0, 2], {"n": 2}),
        "c": ([3, 3], {"n": 3}),
        "d": ([7, 7], {}),
    }
    assert three.count() == len(three.search([1, 1])) == 4


@pytest.mark.parametrize("items_per_request", [2, 1000])
def test_an_upsert_can_skip_or_refuse_stored_ids_however_it_is_split(
    three, monkeypatch, items_per_request
):
    monkeypatch.setattr(splitting, "ITEMS_PER_REQUEST", items_per_request)
    before, vectors = contents(three), [[row, 9] for row in range(5)]
    with pytest.raises(AlreadyExistsError, match='"c"'):
        three.upsert([*"wxyzc"], vectors, existing="error")
    with pytest.raises(InvalidArgumentError, match="repeat"):
        three.upsert([*"wxyzw"], vectors, existing="error")
    assert three.upsert([*"xaybx"], vectors, existing="skip") == Upserted(added=2, skipped=3)
    assert contents(three) == before | {"x": ([0, 9], {}), "y": ([2, 9], {})}
    assert three.upsert([*"abc"], vectors[:3], existing="skip") == Upserted(skipped=3)
    assert three.upsert([*"def"], vectors[:3], existing="error") == Upserted(added=3)
    assert three.upsert([*"gahbg"], vectors) == Upserted(added=2, replaced=3)


def test_of_upserts_that_claim_the_same_ids_at_once_one_wins_whole(create):
    collection, rivals = create(1), 4
    start = threading.Barrier(rivals)

    def claim(rival, ids):
        start.wait()
        try:
            return collection.upsert(ids, np.full((len(ids), 1), rival), existing="error").added
        except AlreadyExistsError:
            return 0

    with ThreadPoolExecutor(rivals) as pool:
        for first in range(0, 100, 10):
            ids = range(first, first + 10)
            added = list(pool.map(claim, range(rivals), [ids] * rivals))
            assert sorted(added) == [0, 0, 0, 10]
            assert {item.vector[0] for item in collection.get(ids)} == {added.index(10)}


@pytest.mark.parametrize(
    "where",
    [
        {"m": {"$ne": 1}},
        {"m": {"$nin": [1]}},
        {"m": {"$not": {"$gt": 1}}},
        {"m": {"$exists": False}},
        {"m": None},
        {"$not": {"$or": [{"n": 1}, {"m": 1}]}},
        {"n": {"$gt": 0}, "m": {"$ne": 1}},
    ],
)
def test_a_delete_may_negate_a_field_only_if_some_item_has_it(three, where):
    three.upsert("gone", [1, 1], [{"m": 1}])
    three.delete("gone")
    with pytest.raises(InvalidArgumentError, match='has the field "m"'):
        three.delete(where=where)
    assert three.count() == 3
    three.patch("a", {"m": 1})  # On shards, only one has it now.
    assert three.count(where) == three.delete(where=where) >= 2


def test_a_delete_that_an_unknown_field_cannot_widen_is_made(three):
    for where in ({"m": 1}, {"m": {"$ne": None}}, {"$not": {"m": {"$ne": 1}}}):
        assert three.delete(where=where) == 0
    three.delete([*"abc"])
    assert three.delete(where={"m": {"$ne": 1}}) == 0


def test_a_path_reaches_keys_with_dots_wherever_it_is_taken(create):
    spellings = [{"a.b.c": 1}, {"a": {"b.c": 1}}, {"a.b": {"c": 2}}, {"a": {"b": {"c": 3}}}]
    collection = create(1)
    collection.upsert(range(4), [[0], [1], [2], [3]], [each | {"No.": 7} for each in spellings])
    assert [item.payload for item in collection.scroll(with_payloads="a.b.c")] == spellings
    assert collection.count({"No.": 7}) == 4
    assert collection.search([0], group_by="a.b.c").ids == ["0", "2", "3"]
    assert collection.delete(where={"a.b.c": {"$ne": 1}}) == 2
    collection.patch([0, 1], {"a.b.c": 5})
    assert (collection.count({"a.b.c": 1}), collection.count({"a.b.c": 5})) == (0, 2)


def test_narrow_floats_are_stored_and_compared_as_they_print(create):
    collection, narrow = create(1), np.array([0.7, 0.1], np.float32)
    store = np.array([(0.3, 2)], "f4,i4")[0]
    payload = {"x": narrow[0], "in": {"list": narrow, "half": np.float16(0.1), "record": store}}
    collection.upsert("a", [1], [payload])
    assert collection.get("a")[0].payload == {
        "x": 0.7,
        "in": {"list": [0.7, 0.1], "half": 0.1, "record": [0.3, 2]},
    }

    class Column(list):
        """Like a data frame's, it gives Python's floats when iterated."""

        dtype = narrow.dtype

        def __array__(self, **_):
            return narrow

    for test in (
        0.7,
        narrow[0],
        {"$lte": narrow[0]},
        {"$in": narrow},
        {"$in": Column(narrow.tolist())},
    ):
        assert collection.count({"x": test}) == 1


def test_get_keeps_the_order_asked_and_passes_over_unknown_ids(three):
    assert [item.id for item in three.get(["c", "nobody", "a"])] == ["c", "a"]


def test_delete_by_id_and_by_filter_count_what_went(three):
    assert three.delete(["a", "nobody"]) == 1
    assert three.delete(where={"n": {"$lte": 2}}) == 1
    assert list(contents(three)) == three.search([1, 0]).ids == ["c"]


def test_a_patch_merges_and_filters_see_it_at_once(three):
    assert three.count({"n": 1}) == 1
    three.patch(["a", "b"], [{"n": None, "big": 2**63 - 1}, {"deep": {"x": 1}}])
    three.patch("b", {"deep": {"y": 2}})
    assert contents(three)["a"] == ([1, 0], {"big": 2**63 - 1})
    assert contents(three)["b"][1] == {"n": 2, "deep": {"x": 1, "y": 2}}
    assert (three.count({"n": 1}), three.count({"deep.y": 2})) == (0, 1)
    assert three.info().deleted == 0


@pytest.mark.parametrize(
    ("write", "error", "message"),
    [
        (lambda c: c.upsert(["a", "x"], [[1, 1], [1]]), InvalidArgumentError, r'1 \("x"\) has 1 v'),
        (lambda c: c.upsert(["a"], [[1, 1, 1]]), InvalidArgumentError, "has 3 values; .* needs 2"),
        (lambda c: c.upsert(["a", "x"], [[1, 1], [1, np.inf]]), InvalidArgumentError, '"x".*inf'),
        (lambda c: c.upsert(["a", "x"], [[1, 1], [1, 1e300]]), InvalidArgumentError, '"x".*finite'),
        (lambda c: c.upsert(["a", "x"], [[1, 1], [0, 0]]), InvalidArgumentError, '"x".*all zeros'),
        (lambda c: c.upsert(["a", ""], np.ones((2, 2))), InvalidArgumentError, "id 1 .* 0 bytes"),
        (lambda c: c.upsert("é" * 513, [1, 1]), InvalidArgumentError, "1026 bytes"),
        (lambda c: c.upsert("a", [1, 1], [{"x": "y" * 2**20}]), InvalidArgumentError, "the limit"),
        (lambda c: c.patch(["a", "x"], {"n": 9}), NotFoundError, 'no item "x"'),
        (lambda c: c.patch("a", {"x": "y" * (2**20 - 9)}), InvalidArgumentError, "makes a payload"),
        (lambda c: c.delete(where={}), InvalidArgumentError, "empty"),
        (lambda c: c.delete({"a": 1}), InvalidArgumentError, "a dictionary; .* where="),
        (lambda c: c.patch({"a": 1}, {"n": 9}), InvalidArgumentError, "a dictionary"),
        (
            lambda c: c.upsert([*"uvwxyzb"], np.ones((7, 2)), existing="error"),
            AlreadyExistsError,
            'has an item "b"',
        ),
        (
            lambda c: c.upsert([*"xyx"], np.ones((3, 2)), existing="error"),
            InvalidArgumentError,
            r'id 2 \("x"\) repeats id 0',
        ),
        (lambda c: c.upsert("x", [1, 1], existing="keep"), InvalidArgumentError, "replace, error"),
    ],
)
def test_a_bad_write_names_its_cause_and_changes_nothing(three, write, error, message):
    before = contents(three)
    with pytest.raises(error, match=message):
        write(three)
    assert contents(three) == before


@pytest.mark.parametrize(
    "payload",
    ["[1]", "{", '{"x": 1, "x": 2}', '{"x": NaN}', '{"x": 1e999}', '{"x":' * 200 + "1" + "}" * 200],
)
def test_a_payload_from_another_language_must_be_a_json_object(server, three, payload):
    items = {"ids": ["x"], "vectors": {"rows": [{"values": [1, 1]}]}, "payloads": [payload]}
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError) as failure:
        items_pb2_grpc.ItemServiceStub(channel).Upsert(
            items_pb2.UpsertRequest(collection=three.name, items=items)
        )
    assert failure.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert 'payload 0 ("x")' in failure.value.details()


def test_ids_of_any_unicode_come_back_and_scroll_in_order(create):
    ids = ["a\0b", "a", "\0", "ü", "\U0001f600", "\uffff", '"); DROP TABLE items; --', "007", " "]
    collection = create(1)
    collection.upsert(ids, np.ones((len(ids), 1)))
    assert [item.id for item in collection.scroll(page_size=2)] == sorted(ids)
    assert [item.id for item in collection.get(ids)] == ids
    assert collection.search([1], 20).ids == sorted(ids)
    assert collection.delete(["a\0b"]) == 1
    assert collection.count() == len(ids) - 1


@pytest.mark.parametrize("every", [1, 2, 50])
def test_a_scroll_yields_each_match_once_while_items_are_rewritten(create, every):
    collection = create(1)
    collection.upsert(
        range(600), np.ones((600, 1)), [{"on": row % every == 0} for row in range(600)]
    )
    seen = []
    for item in collection.scroll({"on": True}, page_size=5):
        seen.append(item.id)
        if len(seen) % 5 == 0:
            collection.upsert(item.id, [2], [item.payload])
    assert seen == sorted(map(str, range(0, 600, every)))


def test_names_are_checked_and_a_dropped_one_is_free_again(nf):
    for name in ("", "../up", "a/b", ".hidden", "x" * 129, "tab\t"):
        with pytest.raises(InvalidArgumentError, match="not a valid name"):
            nf.create_collection(name, dim=2)
    nf.create_collection("named", dim=2).upsert("a", [1, 1])
    with pytest.raises(AlreadyExistsError):
        nf.create_collection("named", dim=3)
    nf.drop_collection("named")
    assert "named" not in nf.list_collections()
    with pytest.raises(NotFoundError, match='no collection "named"') as failure:
        nf.collection("named").count()
    assert failure.value.code is grpc.StatusCode.NOT_FOUND
    assert nf.create_collection("named", dim=3).count() == 0


def test_a_plain_grpc_client_finds_health_reflection_and_lists_of_floats(server, three):
    with grpc.insecure_channel(server.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
        request = search_pb2.SearchRequest(collection=three.name, vector={"values": [0, 1]})
        hits = search_pb2_grpc.SearchServiceStub(channel).Search(request).hits
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert "nearfold.v1.SearchService" in services
    assert hits.items.ids == ["b", "c", "a"]


@pytest.mark.parametrize("narrow", [np.float32(0.7), np.float32(0.1), np.float16(0.7)])
def test_a_narrow_float_matches_its_printed_and_its_widened_value(create, narrow):
    collection = create(1)
    payloads = [{"x": x} for x in (0, narrow, float(narrow), 1)]
    collection.upsert([*"abcd"], np.ones((4, 1)), payloads)
    for condition, expected in [
        (narrow, "bc"),
        ({"$in": np.array([narrow])}, "bc"),
        ({"$ne": narrow}, "ad"),
        ({"$nin": [narrow]}, "ad"),
        ({"$gte": narrow, "$lte": narrow}, "bc"),
        ({"$gt": narrow}, "d"),
        ({"$lt": narrow}, "a"),
    ]:
        assert "".join(item.id for item in collection.scroll(where={"x": condition})) == expected
