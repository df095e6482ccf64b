import numpy as np
from scipy.spatial.distance import cdist

from nearfold.index.projection import Sample, majorization


def test_a_plain_step_is_the_guttman_transform_within_the_linear_maps(monkeypatch):
    monkeypatch.setattr(majorization, "RIDGE", 1e-12)
    sample = Sample.of(np.random.default_rng(0).normal(size=(80, 7)).astype(np.float32), m=5)
    pairs, points, axes = sample.pairs, sample.points, sample.principal_axes(sample.points.shape[1])

    def laplacian(values):
        matrix = np.zeros((80, 80))
        matrix[pairs.first, pairs.second] = matrix[pairs.second, pairs.first] = -values
        return matrix - np.diag(matrix.sum(axis=1))

    images = points @ axes[1][:, :3]
    lengths = cdist(images, images)[pairs.first, pairs.second]
    v, b = laplacian(pairs.weights), laplacian(pairs.weights * pairs.distances / lengths)
    expected = np.linalg.solve(points.T @ v @ points, points.T @ b @ images)
    matrix = majorization.fit_matrix(pairs, points, axes, 3, steps=1).solution
    np.testing.assert_allclose(
        matrix / np.linalg.norm(matrix), expected / np.linalg.norm(expected), atol=1e-5
    )


def test_a_long_step_that_fails_gives_way_to_a_plain_one(monkeypatch):
    monkeypatch.setattr(majorization, "STRIDE", -100.0)
    sample = Sample.of(np.random.default_rng(0).normal(size=(80, 7)).astype(np.float32))
    stress = majorization.fit_images(sample.pairs, sample.points[:, :3], steps=10).stress
    assert len(stress) == 11
    assert np.all(np.diff(stress) < 0)


def test_placement_finds_the_point_at_the_given_distances():
    rng = np.random.default_rng(0)
    anchors, true = rng.normal(size=(20, 32, 4)), rng.normal(size=(20, 4)) / 2
    distances = np.linalg.norm(anchors - true[:, None], axis=2)
    embedded = majorization.embed(true + 0.3, anchors, distances, np.full((20, 32), 1 / 32), 60)
    np.testing.assert_allclose(embedded, true, atol=1e-3)
