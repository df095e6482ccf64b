"""A search that reads with no transaction still answers as of one commit."""

import json

import numpy as np
import pytest

from nearfold.index.query.search import search
from nearfold.index.storage import collection_store
from nearfold.index.values.options import Include, SearchOptions
from tests.index.stores import DIM, filled, joined, where


@pytest.fixture
def photos(database, monkeypatch):
    monkeypatch.setattr(collection_store, "_QUIET_SECONDS", 0)
    collection = filled(database, 50)
    collection.count()
    return collection


def nearest(collection, **options):
    hits = search(collection, np.zeros((1, DIM)), SearchOptions(k=3, **options), Include())
    return dict(zip(hits.items.ids, map(json.loads, hits.items.payloads), strict=True))


@pytest.mark.parametrize(
    "options", [{}, {"where": where({"n": {"$gte": 10}})}, {"exclude": ("1",)}]
)
def test_a_quiet_collection_is_searched_with_no_transaction(photos, monkeypatch, options):
    expected = nearest(photos, **options)
    monkeypatch.setattr(photos.store, "read", None)
    assert nearest(photos, **options) == expected


@pytest.mark.parametrize("change", ["patch", "delete", "delete all"])
def test_a_commit_between_the_ranking_and_the_payloads_is_seen_whole(
    photos, database, monkeypatch, change
):
    options = {"where": where({"n": {"$gte": 10}})}
    before, note = list(nearest(photos, **options)), photos.sampler.note_searches

    def commit_once(*_):
        monkeypatch.setattr(photos.sampler, "note_searches", note)
        with joined(database.folder.path) as other:
            if change == "patch":
                other.collection("photos").patch(before[:1], ['{"n": 0}'])
            else:
                other.collection("photos").delete(before[: 1 if change == "delete" else 3])

    monkeypatch.setattr(photos.sampler, "note_searches", commit_once)
    found = nearest(photos, **options)
    assert len(found) == 3
    assert before[0] not in found
    assert all(payload["n"] == int(item) for item, payload in found.items())
