"""A scaled collection behaves as a plain one would if every caller divided its own vectors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold.client import InvalidArgumentError
from nearfold.index.kernels.metric import Metric
from nearfold.index.values.settings import Settings

SCALES = np.array([0.003, 1, 700, 41], np.float32)
RAW = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32) * SCALES


@pytest.fixture(scope="module")
def pair(create):
    scaled, plain = create(4, scales=SCALES), create(4)
    scaled.upsert(range(50), RAW[:50])
    plain.upsert(range(50), RAW[:50] / SCALES)
    return scaled, plain


def same(hits, others):
    return hits.ids == others.ids and np.array_equal(hits.distances, others.distances)


def test_queries_and_marks_are_scaled_like_the_items(pair):
    scaled, plain = pair
    assert same(scaled.search(RAW[50]), plain.search(RAW[50] / SCALES))
    assert same(scaled.search(like=3), plain.search(like=3))
    session = scaled.start_session(RAW[50], irrelevant=[RAW[51], 7])
    assert same(
        session.page, plain.start_session(RAW[50] / SCALES, irrelevant=[RAW[51] / SCALES, 7]).page
    )
    marks = session.marks()
    assert marks.examples[0].vector == pytest.approx(RAW[50], rel=2e-7)
    assert same(
        session.page, scaled.start_session(marks.examples, irrelevant=marks.irrelevant).page
    )


def test_vectors_come_back_in_their_own_units_also_from_a_snapshot(pair, nf, tmp_path):
    scaled, _ = pair
    scaled.snapshot(tmp_path / "saved")
    restored = nf.restore(f"{scaled.name}-restored", tmp_path / "saved")
    assert same(restored.search(RAW[50]), scaled.search(RAW[50]))
    for collection in (scaled, restored):
        np.testing.assert_array_max_ulp(
            [item.vector for item in collection.get(range(50))], RAW[:50]
        )


@given(st.floats(2**-20, 2**20, width=32), st.integers(-20, 20))
def test_a_vector_that_was_read_back_is_stored_as_before(scale, exponent):
    settings = Settings(dim=1, metric=Metric.L2, scales=(scale,))
    values = np.random.default_rng(0).normal(0, 2.0**exponent, (1000, 1)).astype(np.float32)
    stored = settings.scaled(values)
    assert np.array_equal(settings.scaled(settings.unscaled(stored)), stored)


@pytest.mark.parametrize("scales", [[1], [1, 0], [1, -1], [1, np.nan], [1, 1e39]])
def test_scales_that_cannot_divide_are_refused(create, scales):
    with pytest.raises(InvalidArgumentError, match="scale"):
        create(2, scales=scales)


def test_a_value_that_scaling_would_overflow_is_refused(pair):
    with pytest.raises(InvalidArgumentError, match="position 0, which is too large once scaled"):
        pair[0].upsert(["big"], [[1e37, 0, 0, 0]])
