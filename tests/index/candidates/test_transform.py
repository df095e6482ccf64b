import numpy as np
import pytest

from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.kernels.metric import Metric, unit
from nearfold.index.projection import Sample


@pytest.mark.parametrize("sampled", [2, 200])
def test_points_estimate_dot_products_even_in_directions_that_the_sample_lacks(sampled):
    rng = np.random.default_rng(0)
    vectors = rng.normal(1, 1, (200, 4)).astype(np.float32)
    projection = Sample.of(vectors).fit(4, "linear")
    transform = IndexTransform.around(Metric.DOT, projection, vectors[:sampled], rng, 0)

    estimates = transform.scale * transform.apply_to_queries(vectors) @ transform.apply(vectors).T

    errors = estimates - unit(vectors) @ vectors.T
    assert np.ptp(errors, axis=1).max() < 1e-3  # A constant for each query changes no rank.
