import threading
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.candidates.generation import index_more
from nearfold.index.candidates.ivf import IvfIndex
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training import calibration
from nearfold.index.candidates.trial import extend_coverage
from nearfold.index.kernels.bitmap import Bitmap
from tests.reference import DRIFT_TOLERANCE, clustered, distances, floor_for, recall
from tests.rows import indexed, rows_of

VECTORS, _ = clustered(13_500, dim=96)
MANY_QUERIES, STORED = VECTORS[:1500], VECTORS[1500:]
QUERIES = MANY_QUERIES[:300]


@cache
def searcher_for(metric):
    return indexed(STORED, metric)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize(
    ("k", "target"), [(1, 0.9), (10, 0.9), (10, 0.99), (57, 0.95), (250, 0.99)]
)
def test_the_index_holds_its_target_on_unseen_queries(metric, k, target):
    searcher = searcher_for(metric)
    assert searcher.candidates(QUERIES, searcher.effort(k, target)) is not None, (
        "it must not be a scan"
    )
    queries = MANY_QUERIES if k == 1 else QUERIES  # One neighbour each is a noisy measure.
    found = searcher.nearest(queries, k, target)
    assert recall(metric, queries, STORED, found.slots, k) >= floor_for(target)


def test_a_lower_target_takes_a_narrower_search_and_narrower_still_would_miss_it():
    searcher = searcher_for("l2")
    low, high = searcher.effort(10, 0.8), searcher.effort(10, 0.99)
    assert low.probe_budget < high.probe_budget
    assert low.candidates < high.candidates
    too_few, _ = searcher.candidates(
        QUERIES, replace(low, probe_budget=low.probe_budget / 10, candidates=10)
    )
    assert recall("l2", QUERIES, STORED, too_few, 10) < 0.8


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_distances_come_from_the_full_vectors_in_order(metric):
    found = searcher_for(metric).nearest(QUERIES[:50], 10, 0.9)
    truth = np.take_along_axis(distances(metric, QUERIES[:50], STORED), found.slots, axis=1)
    np.testing.assert_allclose(found.distances, truth, rtol=1e-9, atol=1e-12)
    assert (np.diff(found.distances) >= 0).all()


def test_a_batch_equals_one_by_one():
    searcher = searcher_for("l2")
    alone = np.vstack([searcher.nearest(query[None], 10, 0.9).slots for query in QUERIES[:300]])
    assert np.array_equal(searcher.nearest(QUERIES[:300], 10, 0.9).slots, alone)


@pytest.mark.parametrize("share", [0.0001, 0.001, 0.02, 0.1, 0.5, 0.95])
@pytest.mark.parametrize("spread", ["evenly", "far from the queries"])
def test_a_filter_of_any_selectivity_gets_full_pages_at_the_target(share, spread):
    searcher, queries = searcher_for("l2"), QUERIES[np.argsort(QUERIES[:, 0])[:100]]
    if spread == "evenly":
        order = np.random.default_rng(1).permutation(len(STORED))
    else:
        order = np.argsort(-distances("l2", queries.mean(axis=0), STORED)[0])
    allowed = np.sort(order[: round(share * len(STORED))])

    found = searcher.only(Bitmap.of(allowed, len(STORED))).nearest(queries, 10, 0.99)

    assert np.isin(found.slots, allowed).all()
    rows = np.searchsorted(allowed, found.slots)
    assert recall("l2", queries, STORED[allowed], rows, 10) >= floor_for(0.99)


def unlike(kind, count=300):
    rng = np.random.default_rng(2)
    if kind == "noise":
        return rng.normal(size=(count, 96)).astype("f4")
    if kind == "averages":
        return STORED[rng.integers(len(STORED), size=(count, 5))].mean(axis=1)
    return np.where(rng.random((count, 96)) < 0.3, QUERIES[:count], np.float32(0))


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_the_calibrated_parameters_alone_fail_queries_unlike_any_stored_vector(metric):
    searcher, noise = searcher_for(metric), unlike("noise")
    first_pass, _ = searcher.candidates(noise, searcher.effort(10, 0.99))
    truth = np.argsort(distances(metric, noise, STORED))[:, :10]
    assert np.mean([np.isin(*pair) for pair in zip(truth, first_pass, strict=True)]) < 0.97


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
@pytest.mark.parametrize("kind", ["noise", "averages", "fragments"])
@pytest.mark.parametrize("share", [1, 0.51, 0.49, 0.2])
def test_such_queries_are_widened_until_they_are_answered_well(metric, kind, share):
    allowed = np.flatnonzero(np.random.default_rng(1).random(len(STORED)) < share)
    searcher, queries = searcher_for(metric).only(Bitmap.of(allowed, len(STORED))), unlike(kind)
    # One by one, since for a batch a scan soon costs less than a wider search.
    found = np.vstack([searcher.nearest(query[None], 10, 0.99).slots for query in queries])
    rows = np.searchsorted(allowed, found)
    assert recall(metric, queries, STORED[allowed], rows, 10) >= 0.99 - DRIFT_TOLERANCE


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_few_ordinary_queries_are_searched_twice(metric):
    searcher_for(metric)
    with patch.object(
        IvfIndex, "search_preassigned", autospec=True, side_effect=IvfIndex.search_preassigned
    ) as searches:
        for query in QUERIES:
            searcher_for(metric).nearest(query[None], 10, 0.99)
    assert len(QUERIES) < searches.call_count < 1.15 * len(QUERIES)


def test_a_query_too_large_for_the_index_is_answered_all_the_same():
    huge = np.full((1, 96), 3e38, np.float32)
    assert recall("l2", huge, STORED, searcher_for("l2").nearest(huge, 10, 0.99).slots, 10) == 1


def test_calibration_goes_on_past_narrow_searches_that_find_next_to_nothing(monkeypatch):
    # As they do in millions of rows without structure. Here a higher bar stands in for the size.
    monkeypatch.setattr(calibration, "_WORTH_IT", 0.12)
    noise = np.random.default_rng(0).normal(size=(12_000, 96))
    assert indexed(noise).effort(10, 0.95) is not None


def test_zero_rows_do_not_turn_off_an_index_by_dot_product():
    stored = np.where(np.arange(6000)[:, None] % 20, STORED[:6000], 0)
    assert indexed(stored, "dot").effort(10, 0.99) is not None


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_near_duplicates_do_not_fool_the_calibration(metric):
    rng = np.random.default_rng(3)
    copies = np.repeat(STORED[:600], 20, axis=0) + rng.normal(size=(12_000, 96)) * 1e-3
    searcher = indexed(copies, metric)
    for queries in (QUERIES, STORED[:400]):
        assert recall(
            metric, queries, copies, searcher.nearest(queries, 10, 0.99).slots, 10
        ) >= floor_for(0.99)


@pytest.mark.parametrize(
    "change",
    [
        lambda vectors: vectors * 1e30,
        lambda vectors: vectors * 1e-30,
        lambda vectors: vectors + 1e4,
        lambda vectors: vectors[:, :1],
        lambda vectors: np.pad(vectors[:, :8], ((0, 0), (0, 40)), constant_values=3),
        lambda vectors: np.ones_like(vectors),
        lambda vectors: np.vstack([vectors[:-1], np.full((1, 96), 3e38)]),
    ],
    ids=["huge", "tiny", "far", "one dimension", "constant columns", "all equal", "an outlier"],
)
def test_odd_data_is_searched_rightly(change):
    queries, stored = np.split(change(VECTORS[:4100]).astype(np.float32), [100])
    found = indexed(stored).nearest(queries, 10, 0.99)
    assert recall("l2", queries, stored, found.slots, 10) >= floor_for(0.99)


def test_the_free_projection_serves_searches_too():
    searcher = indexed(STORED[:3000], projection="free", reduced_dim=24)
    assert searcher.candidates(QUERIES, searcher.effort(10, 0.95)) is not None
    assert recall(
        "l2", QUERIES, STORED[:3000], searcher.nearest(QUERIES, 10, 0.95).slots, 10
    ) >= floor_for(0.95)


def test_searches_see_exactly_their_own_rows_while_the_index_grows():
    first, everything = indexed(STORED[:4000]), rows_of(STORED)
    generation = first.generation
    newest = Searcher(everything, everything.live, generation)

    def grow():
        while index_more(generation.encoder, generation.lists, everything, 64):
            extend_coverage(everything, generation)

    grower = threading.Thread(target=grow)
    grower.start()
    for slot in range(4000, len(STORED), 40):
        query = STORED[slot][None]
        assert newest.nearest(query, 5, 0.99).slots[0, 0] == slot
        assert first.nearest(query, 5, 0.99).slots.max() < 4000
    grower.join()
    assert generation.lists.length == len(STORED)
    assert recall("l2", QUERIES, STORED, newest.nearest(QUERIES, 10, 0.99).slots, 10) >= floor_for(
        0.99
    )


def test_an_effort_factor_multiplies_the_search_parameters():
    searcher = searcher_for("l2")
    assert replace(searcher, effort_factor=2).effort(10, 0.9) == searcher.effort(10, 0.9).times(2)


def test_the_next_hits_cause_no_retries_of_their_own():
    def steps(search):
        with patch.object(IvfIndex, "select_lists", autospec=True) as select:
            select.side_effect = original
            found = search(hard, 10, 0.99)
        return [(len(call.args[1]), call.args[3]) for call in select.call_args_list], found.slots

    searcher, original = replace(searcher_for("l2"), effort_factor=2), IvfIndex.select_lists
    assert searcher.effort(10, 0.99).candidates >= 40, "both must ask FAISS for as many"
    hard = ((QUERIES + MANY_QUERIES[300:600]) / 2).astype(np.float32)
    plain, nearest = steps(searcher.nearest)
    longer, with_next = steps(searcher.nearest_and_next)
    assert len(plain) > 1, "some queries must be retried"
    assert longer == plain
    assert with_next.shape[1] == 20
    assert (with_next[:, :10] == nearest).all()
