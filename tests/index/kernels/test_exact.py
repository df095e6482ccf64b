import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError
from nearfold.index.kernels.exact import exact
from nearfold.index.kernels.topk import best
from tests.reference import distances
from tests.rows import rows_of

METRICS = ("l2", "cosine", "dot")


@settings(max_examples=150)
@given(
    metric=st.sampled_from(METRICS),
    dim=st.sampled_from([1, 2, 17, 130]),
    count=st.integers(1, 300),
    queries=st.sampled_from([1, 20]),  # One by one, and screened by a matrix product.
    scale=st.sampled_from([1e-42, 1e-30, 1, 1e30, 3e37]),
    offset=st.sampled_from([0, 1e5]),
    seed=st.integers(0, 99),
)
def test_a_scan_finds_what_the_plain_formula_does(metric, dim, count, queries, scale, offset, seed):
    values = np.random.default_rng(seed).uniform(1, 9, (count + queries, dim)) + offset
    values[::2] *= -1
    asked, stored = np.split((values / (1 + offset) * scale).astype(np.float32), [queries])
    rows, k = rows_of(stored, metric), min(10, count)

    found = exact(rows, asked, rows.live.slots, k)

    truth = distances(metric, asked, stored)
    tolerance = {"rtol": 1e-12, "atol": 1e-14 if metric == "cosine" else 0}
    np.testing.assert_allclose(found.distances, np.sort(truth)[:, :k], **tolerance)
    own = np.take_along_axis(truth, found.slots, axis=1)
    np.testing.assert_allclose(found.distances, own, **tolerance)


@given(
    ids=st.lists(st.text(min_size=1, max_size=4), min_size=1, max_size=40, unique=True),
    k=st.integers(1, 40),
    queries=st.sampled_from([1, 9]),
)
def test_equal_distances_come_in_order_of_id(ids, k, queries):
    lengths = [len(item) for item in ids]
    rows, k = rows_of(np.array(lengths)[:, None], ids=ids), min(k, len(ids))
    expected = [item for _, item in sorted(zip(lengths, ids, strict=True))][:k]

    found = exact(rows, np.zeros((queries, 1), np.float32), rows.live.slots, k)
    assert rows.ids.take(found.slots[-1]) == expected

    slots = np.arange(len(ids))[::-1].copy()
    assert rows.ids.take(slots[best(rows.ids, slots, np.array(lengths)[slots], k)]) == expected


def test_a_scan_stops_when_it_is_no_longer_wanted():
    rows = rows_of(np.ones((100, 4)))
    with only_while(lambda: False), pytest.raises(CancelledError):
        exact(rows, rows.vectors[:1], rows.live.slots, 3)
