from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.index.candidates import ivf
from nearfold.index.candidates.encoder import Quantizer
from nearfold.index.candidates.fastscan import FastScanLists
from nearfold.index.candidates.ivf import IvfIndex, distinct
from nearfold.index.candidates.partition import SECOND_SHARE, Partition
from nearfold.index.kernels.bitmap import Bitmap
from tests.reference import clustered, distances, recall

POINTS = (clustered(4200, dim=32)[0] / 10).astype(np.float32)
QUERIES, STORED = POINTS[:200], POINTS[200:]
EVERYTHING = Bitmap.everything(len(STORED))


def filled(points, euclidean=True):
    quantizer = Quantizer.train(points, 40, euclidean=euclidean)
    lists = IvfIndex.empty(quantizer)
    lists.add(quantizer.encode(points)[0])
    lists.cover(lists.length)
    return lists


def best(lists, queries, count):
    probes, _ = lists.select_lists(queries, EVERYTHING, np.inf)
    return lists.search(probes, EVERYTHING, count, lists.coverage)


@settings(max_examples=40)
@given(
    codes=st.sampled_from([2, 16, 100, 260]),
    batches=st.lists(st.integers(1, 150), min_size=1, max_size=5),
)
def test_faiss_reads_back_the_entries_as_they_were_appended(codes, batches):
    rng, count = np.random.default_rng(0), sum(batches)
    index = faiss.IndexIVFPQFastScan(faiss.IndexFlatIP(codes), codes, 3, codes, 4)
    numbers, written = (
        rng.integers(3, size=count),
        rng.integers(16, size=(count, codes), dtype="u1"),
    )
    blocks, packer = FastScanLists(index), index.get_CodePacker()
    for slots in np.split(np.arange(count), np.cumsum(batches)[:-1]):
        blocks.append(numbers[slots], slots, written[slots])

    read = np.empty(codes // 2, np.uint8)
    for number in range(3):
        assert blocks.slots_in(number).tolist() == np.flatnonzero(numbers == number).tolist()
        for position, slot in enumerate(blocks.slots_in(number)):
            packer.unpack_1_c(index.invlists.get_codes(number), position, faiss.swig_ptr(read))
            assert (np.column_stack([read & 15, read >> 4]).ravel() == written[slot]).all()


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**40), max_size=60), st.integers(1, 3))
def test_repeats_go_and_the_order_stays(entries, padding):
    padded = np.array([[*entries, *[-1] * padding]] * 2)
    slots, positions = distinct(padded, np.indices(padded.shape, np.float32)[1])
    expected = list(dict.fromkeys(entries))
    assert positions[1, : len(expected)].tolist() == [entries.index(slot) for slot in expected]
    assert slots[1].tolist() == expected + [-1] * (slots.shape[1] - len(expected))


def test_a_row_is_in_its_nearest_list_and_half_are_in_one_other():
    partition = Partition.train(STORED, 40)
    positions, numbers = partition.assign(STORED)
    first, second = np.split(numbers, [len(STORED)])
    assert (first == distances("l2", STORED, partition.centroids).argmin(axis=1)).mean() > 0.999
    assert (second != first[positions[len(STORED) :]]).all()
    assert len(second) / len(STORED) == pytest.approx(SECOND_SHARE, abs=0.1)


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_the_codes_alone_find_most_neighbours(metric):
    found = best(filled(STORED, metric == "l2"), QUERIES, 10)
    assert recall(metric, QUERIES, STORED, found, 10) > 0.6


@pytest.mark.parametrize("cached_bytes", [0, 1 << 30], ids=["list by list", "query by query"])
def test_candidates_are_the_same_in_any_batch(cached_bytes, monkeypatch):
    monkeypatch.setattr(ivf, "_CACHED_BYTES", cached_bytes)
    lists = filled(STORED).recounted()

    def found(queries):
        probes, _ = lists.select_lists(queries, EVERYTHING, 2.0)
        return lists.search(probes, EVERYTHING, 20, lists.coverage)

    assert np.array_equal(found(QUERIES), np.vstack([found(query[None]) for query in QUERIES]))


def test_a_search_sees_neither_the_filter_of_the_last_nor_that_of_another_thread():
    lists = filled(STORED)
    bitmaps = [Bitmap.of(np.arange(0, len(STORED), step), len(STORED)) for step in (1, 2, 3, 5)]

    def found(allowed):
        probes, _ = lists.select_lists(QUERIES[:20], allowed, 2.0)
        return lists.search(probes, allowed, 10, lists.coverage)

    alone = [found(allowed) for allowed in bitmaps]
    assert all(allowed.contains(slots).all() for allowed, slots in zip(bitmaps, alone, strict=True))
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal([*pool.map(found, bitmaps * 25)], alone * 25)


def test_codes_tell_apart_the_rows_of_clusters_that_lie_far_from_each_other():
    rng = np.random.default_rng(0)
    centres = 10 * rng.normal(size=(10, 32))
    points = (centres[rng.integers(10, size=4200)] + rng.normal(size=(4200, 32))).astype("f4")
    queries, stored = np.split(points, [200])
    assert (
        recall("l2", queries, stored, best(filled(stored), queries, 10), 10) > 0.4
    )  # Chance: 0.025


@pytest.mark.parametrize("length", [8, 1003, 4000])
def test_a_search_passes_over_entries_that_are_not_covered_or_were_withdrawn(length):
    lists = filled(STORED)
    lists.withdraw(np.arange(0, 4000, 3))
    lists = IvfIndex.from_arrays(Quantizer.train(STORED, 40, euclidean=True), lists.to_arrays())
    lists.cover(length)
    found = best(lists, QUERIES[:2], 4000)[0]
    assert sorted(found[found >= 0]) == [slot for slot in range(length) if slot % 3]


def test_lists_are_the_same_when_saved_or_added_to_in_slices():
    quantizer = Quantizer.train(STORED, 40, euclidean=True)
    whole, sliced = filled(STORED), IvfIndex.empty(quantizer)
    for part in np.array_split(STORED, 7):
        sliced = IvfIndex.from_arrays(quantizer, sliced.to_arrays())
        sliced.add(quantizer.encode(part)[0])
    sliced.cover(sliced.length)
    assert sliced.length == len(STORED)
    pairs = zip(best(sliced.recounted(), QUERIES, 10), best(whole, QUERIES, 10), strict=True)
    assert np.mean([np.isin(*pair) for pair in pairs]) > 0.97  # Ties go by the order of entries.
