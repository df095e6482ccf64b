"""A search of several steps sees one commit, though it starts without a transaction."""

import time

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
