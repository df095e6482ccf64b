import json
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from nearfold.index.cancellation import only_while
from nearfold.index.errors import (
    AlreadyExistsError,
    CancelledError,
    FencedError,
    InvalidInputError,
    NotFoundError,
)
from nearfold.index.storage import fencing, writes
from nearfold.index.storage.patching import patched
from nearfold.index.values.options import Include
from nearfold.index.values.writes import (
    Delete,
    DeleteMatching,
    Existing,
    Patch,
    PatchMatching,
    UpdateVectors,
    Upsert,
    Writer,
)
from nearfold.rules import MAX_PAYLOAD_BYTES
from tests.index.stores import DIM, add, filled, items, started, where

WRITES = [
    Upsert(["0", "new"], np.ones((2, DIM), np.float32), ["{}", "{}"]),
    Patch(["0"], ['{"n": 9}']),
    Delete(["0"]),
    DeleteMatching(where({"n": 0})),
    PatchMatching(where({"n": 0}), '{"n": 9}'),
    UpdateVectors(["0"], np.ones((1, DIM), np.float32)),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_whose_caller_leaves_while_it_is_being_made_is_dropped(database, write):
    photos = filled(database, 3)
    before, asked = items(photos), count()
    with only_while(lambda: next(asked) == 0), pytest.raises(CancelledError):
        photos.apply(write)
    assert items(photos) == before
    vectors = add(photos, 3, 4)
    assert np.array_equal(photos.get(["3"], Include(vectors=True)).vectors, vectors)


def test_a_write_below_the_fence_is_refused_after_a_restart_too(tmp_path):
    with started(tmp_path) as database:
        filled(database, 3).apply(Delete([]), Writer("w", 4, fence=3, spared=(2,)))
    with started(tmp_path) as database:
        photos = database.collection("photos")
        before = items(photos)
        for write in WRITES:
            with pytest.raises(FencedError, match="number 1"):
                photos.apply(write, Writer("w", 1))
        assert items(photos) == before
        assert photos.delete(["0"], writer=Writer("w", 2)) == 1
        assert photos.delete(["1"], writer=Writer("another", 1)) == 1
        photos.apply(Delete([]), Writer("w", 6, fence=5))
        with pytest.raises(FencedError):  # The spared write has now been given up too.
            photos.delete(["2"], writer=Writer("w", 2))


def test_a_check_raises_what_the_write_would_and_changes_nothing(database):
    photos = filled(database, 3)
    before, half = items(photos), "x" * (MAX_PAYLOAD_BYTES // 2)
    halves = [json.dumps({key: half}) for key in "abc"]
    writes.check(photos.store, Patch(["1", "0", "2"], halves))
    with pytest.raises(InvalidInputError, match='patch of "1" makes a payload'):
        writes.check(photos.store, Patch(["1", "0", "1"], halves))
    with pytest.raises(NotFoundError, match='no item "9"'):
        writes.check(photos.store, Patch(["0", "9", "1"], halves))
    with pytest.raises(AlreadyExistsError, match='an item "0"'):
        writes.check(photos.store, replace(WRITES[0], existing=Existing.ERROR))
    assert items(photos) == before


def test_only_the_writers_that_failed_last_are_remembered(database, monkeypatch):
    monkeypatch.setattr(fencing, "_WRITERS_KEPT", 2)
    photos = filled(database, 1)
    for name, fence in (("a", 1), ("b", 1), ("a", 2), ("c", 1)):
        photos.apply(Delete([]), Writer(name, fence + 1, fence))
    with photos.store.sqlite.connection() as connection:
        names = {name for (name,) in connection.execute("SELECT name FROM parts")}
    assert names == {"name", "settings", "writer/a", "writer/c"}


@pytest.mark.parametrize(
    ("payload", "patch", "expected"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a.b": 5}, {"a": {"b": 5, "c": 2}}),
        ({"a.b": 1}, {"a.b": 5}, {"a.b": 5}),
        ({"a.b": 1, "a": {"b": 2}}, {"a.b": 5}, {"a.b": 5, "a": {"b": 5}}),
        ({"a.b": 1, "a": {"b": 2}}, {"a.b": None}, {"a": {}}),
        ({"a.b": 1}, {"a": {"b": 5}}, {"a.b": 5, "a": {"b": 5}}),
        ({"a.b": 1}, {"a": {"b": {"c": 5}}}, {"a.b": {"c": 5}, "a": {"b": {"c": 5}}}),
        ({"a.b": {"c": 1}}, {"a": {"b.c": None}}, {"a.b": {}, "a": {}}),
        ({"a": [{"b": 1}, {"b": 2}, 3]}, {"a.b": 5}, {"a": [{"b": 5}, {"b": 5}, 3]}),
        ({"a": {"b": {"x": 1}}}, {"a.b": {"y": 2}}, {"a": {"b": {"x": 1, "y": 2}}}),
        ({"a": {"c": 2}}, {"a.b": 5}, {"a": {"c": 2}, "a.b": 5}),
        ({"v": {"1": {"n": 1}}}, {"v": {"1.2": {"n": 2}}}, {"v": {"1": {"n": 1}, "1.2": {"n": 2}}}),
        ({"bob": {}}, {"bob.smith@x.org": 1}, {"bob": {}, "bob.smith@x.org": 1}),
        ({"a": 1}, {"a.b": 5}, {"a": 1, "a.b": 5}),
        ({"a": 1}, {"a.b": None}, {"a": 1}),
        ({"a": [{"b": 1}]}, {"a": {"b": 5, "c": None}}, {"a": {"b": 5}}),
        ({"k\0a": 1, "k\0b": 2}, {"k\0b": None, "k\0c": 3}, {"k\0a": 1, "k\0c": 3}),
    ],
)
def test_a_patch_changes_what_a_filter_of_the_same_name_reads(payload, patch, expected):
    assert json.loads(patched("a", json.dumps(payload), json.dumps(patch))) == expected


def test_a_patch_keeps_every_digit():
    numbers = f'"long":0.12345678901234567890123,"price":1.10,"big":{10**30 + 1}'
    assert patched("a", "{" + numbers + "}", '{"x":1E2}') == "{" + numbers + ',"x":1E2}'


def test_a_patch_cannot_nest_a_payload_past_the_limit():
    deep = '{"a":' * 60 + "{}" + "}" * 60
    with pytest.raises(InvalidInputError, match="nested more than 100 deep"):
        patched("a", deep, '{"' + "a." * 59 + 'a":' + deep + "}")


def test_a_patch_that_fans_out_is_refused_before_it_fills_the_memory():
    payload, patch = {"a": [{"b": 0}] * 10_000}, {"a.b": "x" * 500_000}
    with pytest.raises(InvalidInputError, match="in too many places"):
        patched("a", json.dumps(payload), json.dumps(patch))
