import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest

from nearfold.index.collection import cache
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    NotReadyError,
)
from nearfold.index.storage.collection_store import CollectionStore
from tests.index.stores import SETTINGS, add, files, filled, items, joined, maintain, nearest, where


def held_open(folder):
    """This process's descriptors and mappings under `folder`, of removed files too."""
    gc.collect()
    targets = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    targets += Path("/proc/self/maps").read_text().splitlines()
    return [target for target in targets if str(folder) in target]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_a_drop_removes_the_files_and_every_process_lets_go_of_them(database):
    photos = filled(database, 300)
    maintain(photos)
    uid = photos.store.folder.name
    del photos
    with joined(database.folder.path) as other:
        assert len(items(other.collection("photos"))) == 300
        assert held_open(uid)
        database.drop("photos")
        with pytest.raises(NotFoundError):
            other.collection("photos")
        assert other.collections() == []
        assert not held_open(uid)
    assert not list(database.folder.path.rglob(f"{uid}*"))


def test_a_write_in_flight_cannot_bring_a_dropped_collection_back(database):
    old = filled(database, 5)
    database.drop("photos")
    new = database.create("photos", SETTINGS)
    with pytest.raises(NotFoundError, match="dropped"):
        add(old, 5, 6)
    assert new.count() == 0
    assert files(database.folder.collections) == [new.store.folder.name]


def test_a_sweep_spares_a_restore_in_progress(database):
    def pieces():
        for piece in write_snapshot(photos):
            database.finish_drops()
            yield piece

    photos = filled(database, 5)
    assert items(database.restore("copy", pieces())) == items(photos)


def test_the_loser_of_a_race_for_a_name_leaves_nothing(database):
    photos = filled(database, 5)
    with patch.object(database.catalog, "check_free"), pytest.raises(AlreadyExistsError):
        database.create("photos", SETTINGS)
    assert files(database.folder.collections) == [photos.store.folder.name]
    assert not files(database.folder.path / "nearfold.scratch")


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "a\n", "x" * 129])
def test_a_bad_name_is_refused(database, name):
    with pytest.raises(InvalidInputError, match="not a valid name"):
        database.create(name, SETTINGS)


def test_an_alias_switches_at_once_in_every_process(database):
    filled(database, 1, "old")
    filled(database, 2, "new")
    with joined(database.folder.path) as other:
        for name, count in [("old", 1), ("new", 2)]:
            database.catalog.set_alias("live", name)
            assert other.collection("live").count() == count
        database.catalog.set_alias("also", "live")
        assert other.catalog.aliases() == {"live": "new", "also": "new"}
        database.catalog.drop_alias("live")
        with pytest.raises(NotFoundError):
            other.collection("live")


def test_an_alias_never_dangles_or_hides_a_collection(database):
    filled(database, 1)
    database.catalog.set_alias("live", "photos")
    refusals = [
        (NotFoundError, lambda: database.catalog.set_alias("live", "nothing")),
        (AlreadyExistsError, lambda: database.catalog.set_alias("photos", "photos")),
        (AlreadyExistsError, lambda: database.create("live", SETTINGS)),
        (NotReadyError, lambda: database.drop("photos")),
        (NotReadyError, lambda: database.drop("live")),
        (NotFoundError, lambda: database.catalog.drop_alias("photos")),
    ]
    for error, call in refusals:
        with pytest.raises(error):
            call()
    assert database.collection("live").count() == 1


@pytest.fixture
def no_collector():
    """Files must close with their last reference, not at some later collection of cycles."""
    gc.disable()
    yield
    gc.enable()


def open_uids(database):
    targets = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return {uid for uid in database.entries() if any(uid in target for target in targets)}


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_the_least_recently_used_are_closed_but_never_under_a_call(database, no_collector):
    database.cache.capacity = 2
    held = filled(database, 5, "held")
    uids = {name: filled(database, 300, name).uid for name in "abc"}
    maintain(database.collection("b"))
    assert nearest(database.collection("b"), [0] * 8, where=where({"n": 7})) == ["7"]
    assert open_uids(database) == {held.uid, uids["b"], uids["c"]}
    add(held, 5, 6)
    assert database.collection("held") is held
    del held
    for name in "ac":
        assert database.collection(name).count() == 300
    assert open_uids(database) == {uids["a"], uids["c"]}
    assert database.collection("held").count() == 6


def test_only_small_collections_close_when_idle_and_they_push_no_large_one_out(
    database, monkeypatch
):
    database.cache.capacity = 3
    filled(database, 5000, "large")
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0)
    filled(database, 5, "small")
    database.close_idle()
    assert [each.name for each in database.cache] == ["large"]
    for name in "abcd":
        filled(database, 5, name)
    assert [each.name for each in database.cache] == ["large", "c", "d"]


def test_a_collection_that_is_slow_to_open_holds_up_no_other(database):
    for name in "slow", "other", "doomed":
        filled(database, 5, name)
    opening, go_on = threading.Event(), threading.Event()

    def store(folder, name, reserve):
        if name == "slow":
            opening.set()
            assert go_on.wait(60)
        return CollectionStore(folder, name, reserve)

    with (
        joined(database.folder.path) as second,
        patch("nearfold.index.database.CollectionStore", store),
        ThreadPoolExecutor() as pool,
    ):
        slow = [pool.submit(second.collection, "slow") for _ in range(2)]
        opening.wait()
        assert second.collection("other").count() == 5
        second.drop("doomed")
        second.close_idle()
        go_on.set()
        assert slow[0].result() is slow[1].result()


def test_the_list_of_collections_follows_a_drop_and_a_creation_that_keep_their_number(database):
    filled(database, 1)
    before = database.entries()
    assert database.entries() is before
    database.drop("photos")
    uid = filled(database, 1).uid
    assert list(database.entries()) == [uid]


def test_a_name_that_was_resolved_follows_changes_made_by_another_process(database):
    for name in "ab":
        database.create(name, SETTINGS)
    with joined(database.folder.path) as other:
        for name in "abab":
            other.catalog.set_alias("current", name)
            assert [database.collection("current").name for _ in range(2)] == [name] * 2
        database.folder.catalog.marker_path.unlink()
        other.catalog.set_alias("current", "a")
        assert database.collection("current").name == "a"
        other.catalog.drop_alias("current")
        with pytest.raises(NotFoundError):
            database.collection("current")
