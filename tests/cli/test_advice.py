"""Each piece of advice from `nearfold evaluate` is followed, and must improve the reading."""

import numpy as np
import pytest

from tests.reference import clustered
from tests.rows import indexed

VECTORS, _ = clustered(12_000, dim=96)


def filled(create, vectors, reduced_dim=None):
    items = create(96, reduced_dim=reduced_dim)
    items.upsert(range(len(vectors)), vectors)
    items.build_index()
    return items


@pytest.fixture(scope="module")
def items(create):
    return filled(create, VECTORS, 48)


def test_stored_items_at_the_default_target_call_for_nothing(nearfold, items):
    report = nearfold("evaluate", items.name, "--json").json
    assert report["advice"].startswith("Nothing needs changing")
    assert report["results"]["accuracy"] >= 0.99
    assert report["candidates"]["beta"] < 0.95, "a lower reading before the re-rank is no fault"


def test_a_collection_without_an_index_calls_for_nothing(nearfold, create):
    report = nearfold("evaluate", filled(create, VECTORS[:50], 2).name, "--json").json
    assert report["advice"].startswith("Nothing needs changing")
    assert report["results"]["accuracy"] == 1


def test_a_low_target_calls_for_a_higher_one(nearfold, items):
    before, after = (
        nearfold("evaluate", items.name, "--json", "--target-recall", target).json
        for target in (0.8, 0.99)
    )
    assert "raise target_recall" in before["advice"]
    assert after["results"]["beta"] > before["results"]["intervals"]["beta"][1]


def test_unusual_queries_that_miss_the_target_call_for_a_build_on_some(nearfold, items, tmp_path):
    averages = VECTORS[np.random.default_rng(0).integers(len(VECTORS), size=(600, 2))].mean(axis=1)
    np.save(tmp_path / "q.npy", averages[:300])
    command = "evaluate", items.name, "--queries", tmp_path / "q.npy", "--target-recall", 0.8
    before = nearfold(*command, "--json").json
    assert "build_index(queries)" in before["advice"]

    items.build_index(averages[300:])

    after = nearfold(*command, "--json").json
    assert before["results"]["accuracy"] < 0.8 <= after["results"]["accuracy"]
    assert after["results"]["beta"] > before["results"]["beta"]
    assert "build_index" not in after["advice"]


def test_a_poor_projection_calls_for_a_larger_reduced_dim(nearfold, create):
    stored = VECTORS[:3000]
    before, after = (
        nearfold("evaluate", filled(create, stored, dim).name, "--json").json for dim in (4, 16)
    )
    assert "reduced_dim above 4" in before["advice"]
    assert after["projection"]["beta"] > before["projection"]["intervals"]["beta"][1]
    assert after["projection"]["eta"] < before["projection"]["intervals"]["eta"][0]
    assert "reduced_dim" not in after["advice"]
    narrow, wide = (indexed(stored, reduced_dim=dim).effort(10, 0.99) for dim in (4, 16))
    assert wide.candidates < narrow.candidates / 2
