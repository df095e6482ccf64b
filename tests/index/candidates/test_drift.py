"""Recall straight after writes of new kinds, with no monitor to make up for anything."""

import os

import numpy as np
import pytest

from nearfold.index.kernels.metric import Metric
from nearfold.index.query.search import search
from nearfold.index.values.options import IDS_ONLY, SearchOptions
from nearfold.index.values.settings import Settings
from tests.drift import DIM, KINDS, draw
from tests.index.stores import maintain
from tests.reference import DRIFT_TOLERANCE, recall

METRICS = ["l2", "cosine", "dot"]
PROMISED = 0.99 - DRIFT_TOLERANCE


class Twins:
    """A collection, and a dictionary of what it should hold."""

    def __init__(self, database, metric, seed, count=6000):
        self.collection = database.create("c", Settings(dim=DIM, metric=Metric(metric)))
        self.metric, self.rng = metric, np.random.default_rng(seed)
        self.items, self.written = {}, 0
        self.add("ordinary", count)
        maintain(self.collection)

    @property
    def generation(self):
        return self.collection.generation.for_view(self.collection.store.view()).generation

    def add(self, kind, count):
        self.written += count
        self._upsert(kind, [str(number) for number in range(self.written - count, self.written)])

    def replace(self, kind, count):
        self._upsert(kind, self.rng.choice(list(self.items), count, replace=False).tolist())

    def delete_a_side(self):
        side = np.array(list(self.items.values())) @ self.rng.normal(size=DIM)
        gone = np.array(list(self.items))[side > np.quantile(side, 0.6)].tolist()
        self.collection.delete(gone)
        self.items = {key: self.items[key] for key in sorted(self.items.keys() - gone)}

    def recall_near(self, kind):
        """In small batches, which go through the index even where a large one would scan."""
        queries, rows = draw(kind, self.rng, 252), {key: at for at, key in enumerate(self.items)}
        found = [
            rows[key]
            for some in np.split(queries, 36)
            for key in search(self.collection, some, SearchOptions(), IDS_ONLY).items.ids
        ]
        stored = list(self.items.values())
        return recall(self.metric, queries, stored, np.reshape(found, (-1, 10)), 10)

    def _upsert(self, kind, ids):
        vectors = draw(kind, self.rng, len(ids))
        self.collection.upsert(ids, vectors)
        self.items |= dict(zip(ids, vectors, strict=True))
        self.collection.generation.refresh()  # As a worker does at once. Until then it scans.


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 1))))
def test_recall_holds_after_each_step_of_a_history(database, metric, seed):
    twins, history = Twins(database, metric, [seed, METRICS.index(metric)]), []
    kinds = twins.rng.permutation(list(KINDS)).tolist()
    for kind in kinds[:8]:
        count = int(twins.rng.choice([1, 20, 200, 450, 1500]))
        write = str(twins.rng.choice(["add", "add", "replace"]))
        steps = [(write, kind, count)]
        steps += [step for step in [("delete_a_side",), ("maintain",)] if twins.rng.random() < 0.3]
        for name, *arguments in steps:
            history.append((name, *arguments))
            maintain(twins.collection) if name == "maintain" else getattr(twins, name)(*arguments)
            for queries in ("ordinary", kind):
                assert twins.recall_near(queries) >= PROMISED, (queries, history)


def test_ordinary_rows_are_soon_found_through_the_index(database):
    twins = Twins(database, "l2", 0)
    for count in (5, 40, 300, 1, 2500):
        twins.add("ordinary", count)
    coverage = twins.generation.lists.coverage
    assert coverage.length == twins.written
    assert len(coverage.outliers) < 20


def test_a_few_long_vectors_under_dot_are_scanned_and_cost_the_index_nothing(database):
    twins = Twins(database, "dot", 0)
    before = twins.generation.search_params(10, 0.99)
    twins.add("longer", 20)
    assert twins.recall_near("ordinary") >= PROMISED
    maintain(twins.collection)
    assert np.isin(np.arange(6000, 6020), twins.generation.lists.coverage.outliers).mean() > 0.8
    assert twins.generation.search_params(10, 0.99).candidates <= 1.2 * before.candidates
    assert twins.recall_near("ordinary") >= PROMISED


def test_queries_of_another_model_find_the_long_vectors_under_dot(database):
    twins = Twins(database, "dot", 0)
    twins.add("longer", 900)
    maintain(twins.collection)
    assert twins.recall_near("another model") >= PROMISED


def test_rows_that_only_defeat_the_index_together_are_left_to_scans(database):
    twins = Twins(database, "l2", 0)
    for _ in range(10):
        twins.add("a dense cluster", 40)
        assert twins.recall_near("a dense cluster") >= PROMISED
    assert twins.generation.lists.coverage.length < twins.written
    maintain(twins.collection)
    assert twins.recall_near("a dense cluster") >= PROMISED


def test_many_rows_of_a_new_kind_are_fitted_to_and_no_longer_scanned(database):
    twins = Twins(database, "cosine", 0)
    twins.add("another model", 3000)
    maintain(twins.collection)
    assert twins.collection.store.view().state.generation.trained_length == 9000
    assert len(twins.generation.lists.coverage.outliers) < 100
    assert twins.recall_near("another model") >= PROMISED


def test_a_build_request_is_answered_only_by_a_calibration_on_every_row(database):
    twins = Twins(database, "l2", 0, count=1000)
    twins.add("ordinary", 1)
    maintain(twins.collection)
    assert twins.generation.calibrated_length == 1001
    number = twins.collection.info().index.number
    maintain(twins.collection)
    assert twins.collection.info().index.number == number
