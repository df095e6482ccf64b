import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearfold.index.errors import InvalidInputError, NotFoundError
from nearfold.index.storage.fetch import fetch_items
from nearfold.index.values.options import Include
from nearfold.rules import MAX_PAYLOAD_BYTES
from tests.index.stores import DIM, SETTINGS, filled, items, joined, maintain, names, where


def test_readers_see_whole_commits_and_never_an_older_one_than_was_acknowledged(database):
    """Every commit stamps all items anew, while another process's maintenance compacts."""
    ids, acknowledged, stopping = names(0, 40), [0], threading.Event()

    def stamp(number):
        payloads = [json.dumps({"stamp": number})] * len(ids)
        if number % 2:
            photos.patch(ids, payloads)
        else:
            photos.upsert(ids, np.full((len(ids), DIM), number), payloads)
        acknowledged[0] = number

    def read(collection):
        seen = set()
        while not stopping.wait(0.001):
            at_least = acknowledged[0]
            with collection.store.read() as transaction:
                found = fetch_items(transaction, transaction.rows.live.slots, Include(vectors=True))
                (number,) = {json.loads(payload)["stamp"] for payload in found.payloads}
                assert transaction.matching(where({"stamp": number})).count == len(ids)
            assert number >= max(seen | {at_least})
            assert found.ids == ids
            assert (found.vectors == number - number % 2).all()
            seen.add(number)
        return seen

    def compact(collection):
        while not stopping.is_set():
            maintain(collection)

    photos = database.create("photos", SETTINGS)
    stamp(0)
    with joined(database.folder.path) as other, ThreadPoolExecutor(5) as pool:
        theirs = other.collection("photos")
        readers = [pool.submit(read, collection) for collection in (photos, theirs) * 2]
        compactor = pool.submit(compact, theirs)
        try:
            while not compactor.done() and (
                acknowledged[0] < 100 or photos.store.view().state.epoch < 10
            ):
                stamp(acknowledged[0] + 1)
        finally:
            stopping.set()
        compactor.result()
        assert all(len(reader.result()) > 1 for reader in readers)


def test_writers_in_two_processes_lose_none_of_each_others_rows(database):
    def write(collection, first):
        for number in range(first, 120, 4):
            collection.upsert([str(number)], np.full((1, DIM), number))

    photos = database.create("photos", SETTINGS)
    with joined(database.folder.path) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [photos, other.collection("photos")] * 2, range(4)))
    expected = {str(n): (np.full(DIM, n, np.float32).tobytes(), {}) for n in range(120)}
    with joined(database.folder.path) as fresh:
        assert items(fresh.collection("photos")) == expected


def test_a_read_transaction_keeps_its_commit_through_a_compaction(database):
    photos = filled(database, 50)
    before = items(photos)
    with photos.store.read() as transaction:
        photos.delete(names(0, 40))
        maintain(photos)
        assert photos.info().deleted == 0
        found = fetch_items(transaction, transaction.find(["7"]), Include(vectors=True))
    assert (found.vectors.tobytes(), json.loads(found.payloads[0])) == before["7"]


def test_a_half_read_cursor_does_not_hold_later_calls_back(database):
    photos = filled(database, 50)
    with photos.store.sqlite.connection() as connection:
        cursor = connection.execute("SELECT id FROM items")
        next(cursor)
    with joined(database.folder.path) as other:
        other.collection("photos").delete(["1"])
    assert photos.count() == 49


def test_a_patch_that_fails_midway_changes_nothing(database):
    photos = filled(database, 3)
    half = "x" * (MAX_PAYLOAD_BYTES // 2)
    photos.patch(["1"], [json.dumps({"a": half})])
    before = items(photos)
    with pytest.raises(NotFoundError, match='no item "9"'):
        photos.patch(["0", "9"], ['{"n": null}'] * 2)
    with pytest.raises(InvalidInputError, match='patch of "1" makes a payload'):
        photos.patch(["0", "1"], [json.dumps({"b": half})] * 2)
    assert items(photos) == before


def test_a_patch_touches_neither_vectors_nor_index(database):
    photos = filled(database, 300)
    maintain(photos)
    state = photos.store.view().state
    photos.patch(names(0, 300), ['{"seen": true}'] * 300)
    assert photos.count(where({"seen": True, "n": {"$lt": 100}})) == 100
    assert photos.store.view().state == state
