"""Samples of a collection that is too large to be ranked whole."""

import numpy as np
import pytest

from nearfold.index.feedback import Method
from nearfold.index.kernels.metric import Metric
from nearfold.index.query.marks import Mark
from nearfold.index.sessions.remaining import remaining
from nearfold.index.sessions.sampling import draw_sample
from nearfold.index.values.options import IDS_ONLY, SearchOptions
from nearfold.index.values.settings import Settings

SIZE = 24_000


def write(collection, rows):
    """Item i lies at i on a line, and so has rank i in a search from 0."""
    collection.upsert(list(map(str, rows)), np.array(rows, np.float32)[:, None])


@pytest.fixture
def line(database):
    write(collection := database.create("line", Settings(dim=1, metric=Metric.L2)), range(SIZE))
    return collection


@pytest.fixture
def session(database, line):
    options = {"method": Method(), "options": SearchOptions(), "include": IDS_ONLY}
    return database.sessions.start(line, [Mark(vector=np.zeros(1))], **options).id


def test_the_weights_add_up_to_the_size_of_any_part_of_the_collection(database, session):
    with database.sessions.open(session) as (_, state):
        samples = [draw_sample(state, 500, seed) for seed in range(20)]
    rows = np.array([played.page for played in samples], int).ravel()
    weights = np.ravel([played.draw.weights for played in samples]) / len(samples)
    edges = [0, 500, 2000, 12_000, 23_000, SIZE]
    assert np.histogram(rows, edges, weights=weights)[0] == pytest.approx(np.diff(edges), rel=0.05)
    assert weights[rows % 3 == 0].sum() == pytest.approx(SIZE / 3, rel=0.05)
    assert np.ravel([played.draw.ranks for played in samples]) == pytest.approx(rows, abs=500)
    assert len(set(rows[rows > 12_000])) > 0.8 * len(rows[rows > 12_000])


def test_arrivals_show_though_as_many_items_have_left(database, line, session):
    def high():
        with database.sessions.open(session) as (_, state):
            return remaining(state).high

    sample = database.sessions.sample(session, 200, seed=0).page.items.ids
    database.sessions.feedback(session, [Mark(item, None, False) for item in sample])
    before = high()
    write(line, range(0, SIZE, 2))
    assert high() == before
    write(line, range(SIZE, SIZE + 7))
    assert before + 7 <= high() < before + 100
    line.delete(list(map(str, range(SIZE - 6000, SIZE + 7))))
    assert high() == before
    write(line, range(2 * SIZE, 2 * SIZE + 6000))
    assert high() - before == pytest.approx(6000, rel=0.15)
