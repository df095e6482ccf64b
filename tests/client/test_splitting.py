import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold.client import InvalidArgumentError, NotFoundError, splitting
from nearfold.index import limits
from nearfold.server.rpc import parsing

COUNT = 200
VECTORS = np.random.default_rng(0).normal(size=(COUNT, 8)).astype(np.float32)


@pytest.fixture
def small_requests(monkeypatch):
    monkeypatch.setattr(splitting, "REQUEST_BYTES", 1000)
    monkeypatch.setattr(splitting, "VECTORS_PER_REPLY", 30)


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def test_the_clients_parts_fit_the_servers_limits():
    longest_vector = 4 * limits.MAX_DIM
    largest_item = limits.MAX_ID_BYTES + limits.MAX_PAYLOAD_BYTES + longest_vector
    assert splitting.REQUEST_BYTES + 2 * largest_item < parsing.MAX_REQUEST_BYTES
    assert splitting.ITEMS_PER_REQUEST <= parsing.MAX_LIST_LENGTH
    assert splitting.HITS_PER_REPLY <= limits.MAX_HITS
    assert splitting.VECTORS_PER_REPLY * longest_vector < limits.MAX_REPLY_BYTES


@given(st.lists(st.text("aé😀", min_size=1, max_size=30), max_size=60), st.integers(0, 50))
def test_parts_cover_every_item_once_and_keep_within_the_limits(ids, vector_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "REQUEST_BYTES", 300)
        patch.setattr(splitting, "ITEMS_PER_REQUEST", 9)
        parts = [ids[part] for part in splitting.by_size(ids, vector_bytes=vector_bytes)]
    assert [item for part in parts for item in part] == ids
    for part in parts:
        assert len(part) <= 9
        assert sum(len(item.encode()) + vector_bytes for item in part[:-1]) <= 300


@pytest.mark.usefixtures("small_requests")
def test_split_calls_give_what_whole_ones_would(create):
    collection, ids = create(8), [str(row) for row in range(COUNT)]
    collection.upsert(ids, VECTORS, [{"n": row} for row in range(COUNT)])
    collection.patch(ids, ({"m": -row} for row in range(COUNT)))
    items = collection.get(ids)
    assert np.array_equal([item.vector for item in items], VECTORS)
    assert [item.payload for item in items] == [{"n": row, "m": -row} for row in range(COUNT)]
    assert [hits.ids[0] for hits in collection.search_batch(VECTORS, k=2)] == ids
    assert collection.delete(range(1, 2 * COUNT)) == COUNT - 1


@pytest.mark.usefixtures("small_requests")
@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("ids", ""),
        ("ids", "é" * (limits.MAX_ID_BYTES // 2 + 1)),
        ("vectors", [np.nan] * 8),
        ("vectors", [1e39] * 8),
        ("vectors", [1e-60] * 8),
        ("vectors", [1] * 7),
        ("payloads", {"a": "x" * limits.MAX_PAYLOAD_BYTES}),
        ("payloads", nested(limits.MAX_PAYLOAD_DEPTH + 1)),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_a_bad_last_item_stops_a_split_upsert_before_anything_is_written(create, column, value):
    collection = create(8, "cosine")
    columns = {"ids": list(range(COUNT)), "vectors": VECTORS.tolist(), "payloads": [{}] * COUNT}
    columns[column][-1] = value
    with pytest.raises(InvalidArgumentError, match=f"^{column[:-1]} {COUNT - 1} ") as caught:
        collection.upsert(**columns)
    assert (collection.count(), caught.value.written) == (0, 0)


@pytest.mark.usefixtures("small_requests")
def test_an_item_at_every_limit_passes_both_checks(create):
    collection = create(8, "cosine")
    payloads = [nested(limits.MAX_PAYLOAD_DEPTH), {"a": "x" * (limits.MAX_PAYLOAD_BYTES - 8)}]
    collection.upsert(["i" * limits.MAX_ID_BYTES, "j"], [[3e38] * 8, [1e-45] * 8], payloads)
    assert collection.count() == 2


@pytest.mark.usefixtures("small_requests")
def test_a_failed_part_says_how_many_items_were_written(create):
    collection = create(8)
    collection.upsert(range(150), VECTORS[:150])
    with pytest.raises(NotFoundError, match=f"of {COUNT} were written") as caught:
        collection.patch(range(COUNT), {"seen": True})
    assert 0 < caught.value.written == collection.count({"seen": True})


def test_a_matrix_on_disk_is_never_converted_whole_and_comes_back_past_4_mib(create, nf, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.uint8, (150, 16_384))
    rows[:, 0] = np.arange(150)
    collection = create(16_384)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splitting, "REQUEST_BYTES", 1 << 20)
        tracemalloc.start()
        collection.upsert(range(150), rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 4 * rows.size / 2
    assert [item.vector[0] for item in collection.get(range(150))] == list(range(150))
    nf.drop_collection(collection.name)
