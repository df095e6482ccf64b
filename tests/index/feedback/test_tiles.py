import numpy as np
import pytest

from nearfold.index.feedback.tiles import LANES, TILE, multiply, panels_of


@pytest.mark.parametrize(("count", "dim", "spare"), [(1, 1, 0), (16, 7, 3), (37, 130, 0)])
def test_panels_give_the_matrix_product_and_ignore_a_tiles_spare_columns(count, dim, spare):
    rng = np.random.default_rng(0)
    tile = rng.standard_normal((TILE, dim + spare), np.float32)
    columns = rng.standard_normal((count, dim), np.float32)
    panels = panels_of(columns)
    products = np.empty((TILE, LANES * len(panels)), np.float32)
    for panel in range(len(panels)):
        multiply(tile, panels, panel, products)
    assert products[:, :count] == pytest.approx(tile[:, :dim] @ columns.T, abs=1e-4)
    assert not products[:, count:].any()
