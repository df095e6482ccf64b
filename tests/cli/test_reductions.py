import numpy as np
import pytest

from nearfold.cli.reductions import by_dimension
from tests.reference import clustered

QUERIES, VECTORS = np.split(clustered(190, dim=12, classes=30)[0] + 1, [47])


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_fidelity_rises_to_1_with_the_dimension(create, metric):
    measured = by_dimension(create(12, metric).info(), VECTORS, QUERIES, 5, [2, 4, 8, 12])
    accuracy = [summary.accuracy.mean for summary in measured.values()]
    assert list(measured) == [2, 4, 8, 12]
    assert accuracy == sorted(accuracy)
    assert accuracy[0] < 0.8 < 0.95 < accuracy[-1]


@pytest.mark.parametrize(
    "setting",
    [{"m": 2}, {"weight_threshold": 0.4}, {"projection": "free"}, {"scales": range(1, 13)}],
)
def test_a_fit_uses_the_collections_own_settings(create, setting):
    usual, again, other = (
        by_dimension(items.info(), VECTORS, QUERIES, 5, [2])
        for items in (create(12), create(12), create(12, **setting))
    )
    assert usual == again != other
