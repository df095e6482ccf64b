"""A search of several steps sees one commit, though it starts without a transaction."""

import time
from unittest.mock import patch

import numpy as np

from nearfold.index.collection.local_reader import LocalReader
from nearfold.index.filters.tree import HasId
from nearfold.index.query.search import search
from nearfold.index.storage import collection_store
from nearfold.index.values.options import Include, SearchOptions
from tests.index.stores import DIM, SETTINGS


def test_a_write_between_two_queries_of_a_batch_is_seen_by_both_or_neither(database, monkeypatch):
    items = database.create("c", SETTINGS)
    vectors = np.ones((2, DIM), np.float32)
    items.upsert(["a", "b"], vectors, ['{"text":"old"}'] * 2)
    items.count()
    retrieve, writes = LocalReader.retrieve, [['{"text":"new"}'] * 2]

    def then_write(*arguments, **options):
        found = retrieve(*arguments, **options)
        if writes:
            items.patch(["a", "b"], writes.pop())
        return found

    monkeypatch.setattr(LocalReader, "retrieve", then_write)
    monkeypatch.setattr(collection_store, "_QUIET_SECONDS", 0)
    while not items.store.read_optimistically():
        time.sleep(0.01)
    filters = [HasId(("a",)), HasId(("b",))]
    hits = search(items, vectors, SearchOptions(), Include(), filters=filters)
    assert (hits.items.ids, len(set(hits.items.payloads)), writes) == (["a", "b"], 1, [])


def test_a_later_page_of_a_quiet_collection_is_ranked_once_and_opens_no_transaction(database):
    items = database.create("c", SETTINGS)
    items.upsert(["a", "b"], vectors := np.ones((2, DIM), np.float32))
    items.count()
    while not items.store.read_optimistically():
        time.sleep(0.01)
    with patch.object(items.store, "read", side_effect=AssertionError):
        hits = search(items, vectors[:1], SearchOptions(k=1, offset=1), Include())
    assert hits.items.ids == ["b"]
