"""The float32 distances against float64, and what the background teaches the ruler."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from nearfold.index.feedback import CollectionStats, Evidence, Method, fit


def anchors_of(rows, samples):
    return CollectionStats.of(rows).anchors(samples, np.ones(len(samples), bool))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    dim=st.sampled_from([1, 7, 33, 130]),
    samples=st.integers(1, 9),
    batch=st.integers(0, 9),
    scale=st.sampled_from([1e-30, 1, 1e30]),
)
def test_distances_match_float64_and_ignore_their_batch(dim, samples, batch, scale):
    rows = (scale * np.random.default_rng(0).normal(100, 1, (150, dim))).astype(np.float32)
    anchors = anchors_of(rows, rows[:samples])
    local_metric, spread = anchors.local_metric, anchors.frame.spread
    matrix = (np.eye(dim) + local_metric.axes.T @ local_metric.stretch @ local_metric.axes) / (
        local_metric.unit * spread
    ) ** 2
    squared = anchors.squared_distances(rows)
    expected = cdist(rows, rows[:samples], "mahalanobis", VI=matrix) ** 2
    assert squared[:, :-1] == pytest.approx(expected, rel=1e-4, abs=1e-5)
    np.testing.assert_array_equal(anchors.squared_distances(rows[3:][:batch]), squared[3:][:batch])


def test_a_wild_example_costs_the_marks_no_precision():
    rows = np.random.default_rng(0).normal(size=(150, 6)).astype(np.float32)
    samples = np.vstack([np.full((1, 6), 1e6, np.float32), rows[:5]])
    squared = anchors_of(rows, samples).squared_distances(rows[:5])[:, 1:-1]
    assert squared.diagonal().max() < 1e-5 < np.sort(squared, axis=1)[:, 1].min()


def test_each_kind_is_measured_by_its_own_shape():
    """Two needles that point different ways: a step along its own needle is the shorter one."""
    rng = np.random.default_rng(0)
    needles = [
        rng.normal(size=(100, 3)) * shape for shape in ([1, 0.001, 0.001], [0.001, 1, 0.001])
    ]
    rows = np.vstack([needles[0], needles[1] + [0, 0, 10]]).astype(np.float32)
    steps = np.eye(3, dtype=np.float32)[:2]
    for own, sample in enumerate([rows[:1], rows[100:101]]):
        squared = anchors_of(rows, sample).squared_distances(sample + steps)[:, 0]
        assert 1.3 * squared[own] < squared[1 - own]


def test_pulls_point_up_the_relevance():
    rows = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    model = fit(
        Method(), Evidence(rows[:1], rows[1:21], rows[1:21, 0] > 0), CollectionStats.of(rows)
    )
    anchors, steps = model.anchors, 0.01 * np.eye(4, dtype=np.float32)
    unclipped = rows[np.abs(model.score(rows)[1] - 0.5) < 0.3]
    assert len(unclipped) >= 5
    for point in unclipped[-5:]:
        (weights,) = model.pulls(anchors.squared_distances(point[None]))
        uphill = anchors.local_metric.times(
            weights @ (anchors.offsets - anchors.frame.offsets(point[None]))
        )
        slope = model.score(point + steps)[1] - model.score(point - steps)[1]
        assert cdist([uphill], [slope], "cosine") < 1e-3
