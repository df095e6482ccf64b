from types import SimpleNamespace

import numpy as np
import pytest

from nearfold.index.candidates import loader
from nearfold.index.candidates.trial import FEWEST_TRIED
from tests.index.stores import add, filled, maintain


@pytest.fixture
def collection(database, monkeypatch):
    """An indexed collection, on a clock that stands still."""
    monkeypatch.setattr(loader, "time", SimpleNamespace(monotonic=lambda: 1.0))
    collection = filled(database, 1000)
    maintain(collection)
    return collection


def covered_after(collection, count):
    """Writes `count` rows, and returns how many slots a worker's index then covers."""
    length = collection.store.view().state.length
    add(collection, length, length + count)
    collection.generation.refresh(sparing=True)
    return collection.generation.for_view(collection.store.view()).generation.lists.coverage.length


def test_only_a_trial_that_took_place_delays_the_next(collection):
    assert covered_after(collection, FEWEST_TRIED - 1) == 1000
    assert covered_after(collection, 1) == 1000 + FEWEST_TRIED
    assert covered_after(collection, 100) == 1000 + FEWEST_TRIED


def test_a_trial_of_one_generation_does_not_delay_the_next_generation(collection):
    assert covered_after(collection, 100) == 1100
    maintain(collection)
    assert covered_after(collection, 100) == 1200


def test_the_arrays_of_a_generation_file_keep_their_names(collection):
    with np.load(collection.store.folder / "generation-1.npz") as arrays:
        assert " ".join(arrays) == (
            "writer projection.mean projection.matrix origin scale matrix query_matrix centroids"
            " spreads border words euclidean lowest_term term_step fences length has_withdrawn"
            " index outliers calibration held_out"
        )
