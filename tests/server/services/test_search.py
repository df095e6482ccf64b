import grpc
import numpy as np
import pytest

from nearfold.client import FailedPreconditionError, InvalidArgumentError, NotFoundError
from nearfold.v1.search_pb2 import SearchBatchRequest
from nearfold.v1.search_pb2_grpc import SearchServiceStub
from tests.drift import DIM, draw
from tests.reference import DRIFT_TOLERANCE, clustered, distances, floor_for, recall

pytestmark = pytest.mark.sharded_too

VECTORS, LABELS = clustered(6200)
QUERIES, STORED = VECTORS[:200], VECTORS[200:]
PAYLOADS = [
    {"label": int(label), "year": 2000 + row % 25, "shop": {"id": row % 7, "town": "x"}}
    for row, label in enumerate(LABELS[200:])
]


def rows(hits):
    return [int(item) for item in hits.ids]


@pytest.fixture(scope="module")
def by_metric(create):
    collections = {metric: create(48, metric) for metric in ("l2", "cosine", "dot")}
    for collection in collections.values():
        collection.upsert(range(len(STORED)), STORED, PAYLOADS)
        assert collection.build_index().unindexed == 0
    return collections


@pytest.fixture(scope="module")
def photos(by_metric):
    return by_metric["l2"]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_an_exact_search_equals_the_plain_formula(by_metric, metric):
    hits, truth = (
        by_metric[metric].search(QUERIES[0], 25, exact=True),
        distances(metric, QUERIES[0], STORED)[0],
    )
    assert rows(hits) == np.argsort(truth)[:25].tolist()
    np.testing.assert_allclose(hits.distances, np.sort(truth)[:25], rtol=1e-12)
    assert hits.payloads == [PAYLOADS[row] for row in rows(hits)]


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_default_search_holds_its_recall(by_metric, metric):
    found = by_metric[metric].search_batch(QUERIES)
    assert recall(metric, QUERIES, STORED, map(rows, found), 10) >= floor_for(0.99)


def test_a_filter_is_obeyed_and_pages_stay_full(photos):
    matching = [row for row, payload in enumerate(PAYLOADS) if payload["year"] >= 2020]
    found = photos.search_batch(QUERIES, where={"year": {"$gte": 2020}})
    places = [[matching.index(row) for row in rows(hits)] for hits in found]
    assert recall("l2", QUERIES, STORED[matching], places, 10) >= floor_for(0.99)
    assert len(photos.search(QUERIES[0], 500, where={"year": 2001, "shop.id": 1})) == 35
    assert len(photos.search(QUERIES[0], where={"year": 1900})) == 0


def test_like_searches_from_a_stored_item_and_leaves_it_out(photos):
    expected = np.argsort(distances("l2", STORED[7], STORED)[0])[1:11]
    assert rows(photos.search(like=7, exact=True)) == expected.tolist()


def test_excluded_ids_make_room_for_the_next(photos):
    first = photos.search(QUERIES[1], 15, exact=True).ids
    assert (
        photos.search(QUERIES[1], exclude=[*first[:5], "not stored"], exact=True).ids == first[5:]
    )


def test_max_distance_cuts_each_page_at_its_own_place(photos):
    truth = np.sort(distances("l2", QUERIES[:20], STORED))[:, :10]
    limit = float(np.median(truth))
    found = photos.search_batch(QUERIES[:20], max_distance=limit, exact=True)
    assert [len(hits) for hits in found] == (truth <= limit).sum(axis=1).tolist()


@pytest.mark.parametrize(("field", "k"), [("label", 12), ("label", 50), ("shop.id", 5)])
def test_group_by_keeps_the_best_hit_of_each_value(photos, field, k):
    best = {}
    for row in np.argsort(distances("l2", QUERIES[2], STORED)[0]).tolist():
        payload = PAYLOADS[row]
        best.setdefault(payload["label"] if field == "label" else payload["shop"]["id"], row)
    assert rows(photos.search(QUERIES[2], k, group_by=field, exact=True)) == list(best.values())[:k]
    assert len(photos.search_batch(QUERIES[:3], k, group_by=field)[2]) == min(k, len(best))


def test_group_by_keeps_items_without_the_field_and_parts_those_that_share_a_value(create):
    tagged = create(1)
    payloads = [{"tag": ["a", "b"]}, {}, {"tag": "b"}, {"tag": None}, {"tag": "c"}, {}]
    tagged.upsert(range(6), np.arange(6)[:, None], payloads)
    assert rows(tagged.search([0], group_by="tag")) == [0, 1, 3, 4, 5]


def test_diversity_is_maximal_marginal_relevance(photos):
    pool = np.argsort(distances("l2", QUERIES[3], STORED)[0])[:30].tolist()
    picked = [pool.pop(0)]
    while len(picked) < 6:
        near = distances("l2", QUERIES[3], STORED[pool])[0]
        apart = distances("l2", STORED[pool], STORED[picked]).min(axis=1)
        picked.append(pool.pop(np.argmin(0.3 * near - 0.7 * apart)))
    assert rows(photos.search(QUERIES[3], 6, diversity=0.7, exact=True)) == picked
    assert picked != rows(photos.search(QUERIES[3], 6, exact=True))


def test_a_reply_holds_only_the_parts_asked_for(photos):
    (hit,) = photos.search(STORED[9], 1, with_payloads=["shop.id", "absent"], with_vectors=True)
    assert (hit.id, hit.distance, hit.payload) == ("9", 0, {"shop": {"id": 2}})
    np.testing.assert_array_equal(hit.vector, STORED[9])
    bare = photos.search(STORED[9], 1, with_payloads=False)
    assert (bare.payloads, bare.vectors, bare.relevance) == (None, None, None)


def test_the_limit_on_a_reply_counts_ids_and_only_the_fields_asked_for(server, create):
    bulky = create(1)
    ids = [f"{row:01000}" for row in range(140)]
    bulky.upsert(ids, np.arange(140)[:, None], [{"n": 1, "text": "x" * 10**6}] * 140)
    assert bulky.search([0], 140, with_payloads="n").payloads == [{"n": 1}] * 140
    with pytest.raises(InvalidArgumentError, match="the reply") as refused:
        bulky.search([0], 140)
    assert refused.value.reason == "REPLY_TOO_LARGE"
    request = {"vectors": {"rows": [{"values": [0]}] * 1000}, "options": {"k": 140}}
    request = SearchBatchRequest(collection=bulky.name, parts={"omit_payloads": True}, **request)
    with (
        grpc.insecure_channel(server.address) as channel,
        pytest.raises(grpc.RpcError, match="reply's ids"),
    ):
        SearchServiceStub(channel).SearchBatch(request)


def test_a_write_shows_in_the_very_next_search(create):
    changing = create(48)
    changing.upsert(range(3000), STORED[:3000])
    changing.build_index()
    changing.upsert("new", QUERIES[0])
    changing.upsert(5, QUERIES[1])
    changing.delete(6)
    assert changing.search(QUERIES[0], 1).ids == ["new"]
    assert changing.search(QUERIES[1], 1).ids == ["5"]
    assert not {"5", "6"} & {changing.search(STORED[row], 1).ids[0] for row in (5, 6)}


def test_pages_stay_full_and_right_after_nine_rows_in_ten_are_deleted(create):
    thinned = create(48)
    thinned.upsert(range(len(STORED)), STORED)
    full_size = thinned.build_index().disk_bytes
    thinned.delete([row for row in range(len(STORED)) if row % 10])
    for _ in ("before compaction", "after"):
        places = [np.divide(rows(hits), 10).astype(int) for hits in thinned.search_batch(QUERIES)]
        assert recall("l2", QUERIES, STORED[::10], places, 10) >= floor_for(0.99)
        info = thinned.build_index()
        assert (info.deleted, info.task) == (0, None)
        assert info.disk_bytes < full_size / 3


def test_unseen_vectors_are_projected_alike_in_any_batch(photos):
    images = photos.project(QUERIES)
    assert images.shape == (len(QUERIES), photos.info().reduced_dim)
    np.testing.assert_array_equal(photos.project(QUERIES[17:18])[0], images[17])
    nearest = np.argsort(distances("l2", images, photos.project(STORED)))[:, :10]
    assert recall("l2", QUERIES, STORED, nearest, 10) > 0.8


def test_a_given_reduced_dimension_is_kept_and_project_waits_for_the_first_build(create):
    small = create(48, reduced_dim=5)
    small.upsert(range(100), STORED[:100])
    with pytest.raises(FailedPreconditionError, match="fitting takes 200 items"):
        small.project(QUERIES)
    small.upsert(range(500), STORED[:500])
    assert small.project(QUERIES).shape == (200, 5)


def test_an_empty_collection_and_an_empty_batch_have_no_hits(create, photos):
    assert create(48).search(QUERIES[0]).ids == []
    assert photos.search_batch(QUERIES[:0]) == []


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"vector": np.ones(47)}, InvalidArgumentError, r'has 47 values; "c\d+" needs 48'),
        ({"vector": np.r_[np.ones(47), np.nan]}, InvalidArgumentError, "nan at position 47"),
        ({"vector": np.zeros(48)}, InvalidArgumentError, "all zeros"),
        ({"vector": None, "like": "nobody"}, NotFoundError, 'no item "nobody"'),
        ({"k": 0}, InvalidArgumentError, "k is 0; it must be from 1 to 10000"),
        ({"k": -3}, InvalidArgumentError, "k is -3"),
        ({"k": 10_001}, InvalidArgumentError, "k is 10001"),
        ({"target_recall": 0}, InvalidArgumentError, "target_recall is 0"),
        ({"target_recall": float("nan")}, InvalidArgumentError, "target_recall is nan"),
        ({"diversity": 2}, InvalidArgumentError, "diversity is 2"),
        ({"where": {"year": {"$near": 1}}}, InvalidArgumentError, r"\$near"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(by_metric, arguments, error, message):
    with pytest.raises(error, match=message):
        by_metric["cosine"].search(**{"vector": QUERIES[0], **arguments})


def test_recall_holds_straight_after_writes_of_new_kinds_and_after_a_build(create):
    rng, collection = np.random.default_rng(0), create(DIM, "dot")
    stored = draw("ordinary", rng, 10_000)
    collection.upsert(range(len(stored)), stored)
    collection.build_index()
    for kind, count in ("longer", 20), ("new directions", 450):
        new = draw(kind, rng, count)
        collection.upsert(range(len(stored), len(stored) + count), new)
        stored = np.vstack([stored, new])
        for settle in (lambda: None, collection.build_index):
            settle()
            for queries in (draw("ordinary", rng, 200), draw(kind, rng, 200)):
                found = map(rows, collection.search_batch(queries, with_payloads=False))
                assert recall("dot", queries, stored, found, 10) >= 0.99 - DRIFT_TOLERANCE
