import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from nearfold.index.projection import Sample


def gaussian(count, dim):
    return np.random.default_rng(0).normal(size=(count, dim)).astype(np.float32)


def dense_weights(distances, m):
    one_way = np.exp(-distances / np.sort(distances)[:, m : m + 1])
    return (one_way + one_way.T) / 2


@pytest.mark.parametrize("gap", [0, 1e5], ids=["one cluster", "tight clusters far apart"])
def test_pairs_hold_the_near_neighbours_under_equation_3(gap):
    vectors = gaussian(600, 12) + np.float32(gap) * (np.arange(600, dtype=np.float32) % 3)[:, None]
    sample = Sample.of(vectors, m=10)
    pairs, distances = sample.pairs, cdist(vectors, vectors)
    ends = pairs.first, pairs.second
    np.testing.assert_allclose(pairs.distances * sample.scale, distances[ends], rtol=1e-4)
    np.testing.assert_allclose(pairs.weights, dense_weights(distances, 10)[ends], rtol=1e-4)
    paired = np.zeros(distances.shape, bool)
    paired[ends] = paired[ends[::-1]] = True
    assert np.take_along_axis(paired, distances.argsort()[:, 1:16], axis=1).all()


def test_a_threshold_drops_exactly_the_light_pairs():
    every, heavy = (Sample.of(gaussian(200, 5), threshold=cut).pairs.weights for cut in (0, 0.4))
    assert 0 < len(heavy) < len(every)
    np.testing.assert_array_equal(heavy, every[every > 0.4])


def test_repeated_rows_are_drawn_once():
    vectors = np.array([[0.0, 1], [-0.0, 1], [2, 3], [4, 5]] * 100, np.float32)
    assert sorted(vectors[Sample.of(vectors).rows].tolist()) == [[0, 1], [2, 3], [4, 5]]


def test_a_large_set_is_sampled_throughout_and_without_a_square_matrix():
    vectors = gaussian(50_000, 4)
    tracemalloc.start()
    sample = Sample.of(vectors, m=10)
    sample.fit(2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(sample.rows)) == 8000
    assert sample.rows.mean() == pytest.approx(25_000, rel=0.05)
    assert peak < 8000**2 * 2


@pytest.mark.parametrize(("count", "dim"), [(150, 10), (10, 30)])
def test_principal_axes_diagonalise_the_weighted_scatter(count, dim):
    sample = Sample.of(gaussian(count, dim))
    gaps = sample.points[sample.pairs.first] - sample.points[sample.pairs.second]
    assert sample.principal_axes()[1].shape == (dim, min(count, dim))
    values, axes = sample.principal_axes(dim)
    scatter = (gaps.T * sample.pairs.weights) @ gaps
    np.testing.assert_allclose((axes * values) @ axes.T, scatter, atol=1e-5 * values[0])
    np.testing.assert_allclose(axes.T @ axes, np.eye(dim), atol=1e-9)
    assert np.all(np.diff(values) <= 0)
    assert np.all(axes.max(axis=0) >= -axes.min(axis=0))


@pytest.mark.parametrize("form", ["linear", "free"])
@pytest.mark.parametrize("weighted", [True, False], ids=["WMDS", "MDS"])
def test_the_last_stress_is_equation_1_of_the_images(form, weighted):
    vectors = 37 * gaussian(40, 8)  # Few enough that every pair is among the 2m nearest.
    sample = Sample.of(vectors, m=20)
    weights = dense_weights(cdist(vectors, vectors), 20)[np.triu_indices(40, 1)]
    if not weighted:
        sample, weights = sample.unweighted(), 1
    projection, stress = sample.fit_with_stress(3, form)
    errors = pdist(projection.transform(vectors)) - pdist(vectors)
    expected = np.sum(weights * errors**2) / np.sum(pdist(vectors) ** 2)
    assert stress[-1] == pytest.approx(expected, rel=1e-4)


def test_a_share_of_the_distances_does_nearly_as_well_as_all():
    vectors = gaussian(200, 8)
    whole, half = (Sample.of(vectors).unweighted(share) for share in (1, 0.5))
    assert len(half.pairs.weights) == pytest.approx(len(whole.pairs.weights) / 2, rel=0.05)
    best, partial = (
        np.sum((pdist(sample.fit(4, "free").images) - pdist(vectors)) ** 2)
        for sample in (whole, half)
    )
    assert best < partial < 1.2 * best
