"""What holds for every method, on data and marks that break careless arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nearfold.index.feedback import CollectionStats, Evidence, Method, fit
from tests.index.feedback.source import ArraySource

NAMES = ["aqk", "aqk-parzen", "mars", "pfrl"]
METHODS = [
    *map(Method, NAMES),
    Method("aqk-parzen", factor="tangent", degree=3),
    Method("aqk-parzen", factor="fraction", sigma=1e-45, tau=1e45),
    Method("aqk-parzen", sigma=1e45, tau=1e-45),
]
# On a grid, so that scaling by a power of two and shifting by a whole number are exact.
ROWS = np.random.default_rng(0).integers(-512, 512, (1000, 6)).astype(np.float32) / 256
MARKS = ROWS[1:31, 0] * ROWS[0, 0] > 0


def scores_of(method, rows, sample=None):
    stats = CollectionStats.of(rows if sample is None else sample)
    return fit(method, Evidence(rows[:1], rows[1:31], MARKS), stats).score(rows[31:])[0]


@pytest.mark.parametrize("name", NAMES)
def test_one_example_alone_ranks_as_a_plain_search_however_far_the_items(name):
    rows = (ROWS * np.logspace(0, 30, len(ROWS))[:, None]).astype(np.float32)
    model = fit(Method(name), Evidence(rows[:1], rows[:0], MARKS[:0]), CollectionStats.of(ROWS))
    slots = model.page(ArraySource(rows), len(rows)).slots
    np.testing.assert_array_equal(slots, cdist(rows, rows[:1])[:, 0].argsort())


@pytest.mark.parametrize("name", ["aqk", "aqk-parzen", "pfrl"])
@pytest.mark.parametrize(("scale", "shift"), [(2.0**100, 0), (2.0**-100, 0), (1, 30_000)])
def test_the_order_depends_on_neither_scale_nor_origin(name, scale, shift):
    moved = scores_of(Method(name), ROWS * np.float32(scale) + shift)
    np.testing.assert_array_equal(moved.argsort(), scores_of(Method(name), ROWS).argsort())


def test_a_wild_row_in_the_sample_does_not_set_the_scale():
    wild = np.vstack([ROWS, np.full((1, 6), 1e20, np.float32)])
    assert scores_of(Method(), ROWS, wild) == pytest.approx(scores_of(Method(), ROWS))


@pytest.mark.parametrize("name", NAMES)
def test_copies_of_a_vector_tie_in_any_batch(name):
    rows = np.random.default_rng(0).normal(size=(200, 70)).astype(np.float32)
    model = fit(Method(name), Evidence(rows[:1], rows[1:31], MARKS), CollectionStats.of(rows))
    one_by_one = [model.score(row[None])[0][0] for row in rows[31:]]
    np.testing.assert_array_equal(model.score(rows[31:])[0], one_by_one)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    method=st.sampled_from(METHODS),
    dim=st.sampled_from([1, 2, 40]),
    distinct=st.sampled_from([1, 2, 5, 900]),
    scale=st.sampled_from([0, 1e-44, 1e-30, 1, 1e30, 3e38]),
    sampled=st.sampled_from([0, 1, 120]),
    examples=st.integers(1, 3),
    marks=st.lists(st.booleans(), max_size=8),
)
def test_pages_are_full_and_finite(method, dim, distinct, scale, sampled, examples, marks):
    rng = np.random.default_rng(0)
    kinds = (scale * rng.uniform(-1, 1, (distinct, dim))).astype(np.float32)
    rows = kinds[rng.integers(distinct, size=900)]
    evidence = Evidence(rows[:examples], rows[: len(marks)], np.array(marks, bool))
    model = fit(method, evidence, CollectionStats.of(rows[:sampled]))
    slots, scores, relevance, *_ = vars(model.page(ArraySource(rows), 10)).values()
    assert len(set(slots)) == 10
    assert np.isfinite(scores).all()
    assert (np.diff(scores) >= 0).all()
    assert ((relevance >= 0) & (relevance <= 1)).all()


def test_two_thousand_marks_teach_the_concept():
    rows = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    wanted = rows[:, 0] * rows[:, 1] * rows[0, 0] * rows[0, 1] > 0
    model = fit(
        Method(), Evidence(rows[:1], rows[1:2001], wanted[1:2001]), CollectionStats.of(rows)
    )
    slots = model.page(ArraySource(rows, hidden=range(2001)), 20).slots
    assert wanted[slots].all()
