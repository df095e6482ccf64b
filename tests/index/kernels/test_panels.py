import numpy as np
import pytest

from nearfold.index.kernels.panels import PackedMatrix, products


@pytest.mark.parametrize(("count", "dim"), [(1, 1), (63, 7), (64, 24), (200, 385)])
def test_products_are_near_exact_at_any_scale_and_the_same_in_any_batch(count, dim):
    rng = np.random.default_rng(0)
    scales = 10.0 ** rng.integers(-8, 8, size=(count, 1))
    matrix = (scales * rng.normal(size=(count, dim))).astype(np.float32)
    matrix[3::5] = 0
    rows, packed = rng.normal(size=(7, dim)).astype(np.float32), PackedMatrix.of(matrix)

    found = products(rows, *packed)

    assert (np.abs(packed.unpacked() - matrix) <= 1e-4 * scales).all()
    assert (np.abs(found - rows.astype(float) @ matrix.T) <= 2e-4 * scales.T * dim**0.5).all()
    assert np.array_equal(found, np.vstack([products(row[None], *packed) for row in rows]))
