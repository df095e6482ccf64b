import resource
import shutil
from contextlib import contextmanager

import pytest

from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DiskError
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.storage.disk.reserve import RESERVE_BYTES
from tests.index.stores import (
    SETTINGS,
    add,
    files,
    filled,
    items,
    joined,
    maintain,
    names,
    nearest,
    of_dim,
)


@contextmanager
def files_limited_to(size):
    """The kernel then refuses writes as it does on a full disk: midway, after a short one."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def fill_disk(database, monkeypatch):
    """Makes the folder's disk report that only `free` bytes are left."""

    def used():
        return sum(512 * path.stat().st_blocks for path in database.folder.path.rglob("*"))

    def fill(free=0):
        usage, size = shutil.disk_usage(database.folder.path), used() + free
        monkeypatch.setattr("shutil.disk_usage", lambda _: usage._replace(free=size - used()))

    return fill


@pytest.mark.parametrize(
    ("dim", "text", "name"), [(2048, "", "vectors-0"), (2, "x" * 9999, "record")]
)
def test_a_refused_write_changes_nothing_and_writes_resume(database, dim, text, name):
    collection = database.create("photos", of_dim(dim))
    vectors = add(collection, 0, 50)
    before, size = items(collection), collection.info().disk_bytes
    with files_limited_to(1 << 20):
        with pytest.raises(DiskError, match=f"cannot write {name}"):
            add(collection, 25, 400, text=text)
        assert items(collection) == before
        assert collection.info().disk_bytes <= size + 8192
        assert nearest(collection, vectors[30], k=1) == ["30"]
        assert collection.delete(["30"]) == 1
    add(collection, 25, 400, text=text)
    with joined(database.folder.path) as other:
        assert len(items(other.collection("photos"))) == 400


def test_a_refused_restore_leaves_nothing(database):
    snapshot = list(write_snapshot(filled(database, 300, settings=of_dim(2048))))
    with files_limited_to(1 << 20), pytest.raises(DiskError):
        database.restore("copy", snapshot)
    assert len(files(database.folder.collections)) == 1
    assert not files(database.folder.path / "nearfold.scratch")


def test_a_refused_compaction_is_reported_and_leaves_the_old_files(database):
    collection = filled(database, 300, settings=of_dim(2048))
    collection.delete(names(0, 150))
    collection.ask_for_build()
    with files_limited_to(1 << 20):
        Maintenance(collection.store).tend()
    assert "cannot write vectors-1.f32" in collection.info().activity.error
    assert files(collection.store.folder, "vectors-*") == ["vectors-0.f32"]
    maintain(collection)
    assert len(items(collection)) == 150


def test_deletes_spend_the_reserve_and_writes_wait_until_a_drop_restores_it(database, fill_disk):
    photos, reserve = filled(database, 50), database.folder.reserve.path
    filled(database, 300, "large", of_dim(2048))
    assert reserve.stat().st_size == RESERVE_BYTES
    fill_disk()
    assert photos.delete(["1"]) == 1
    assert reserve.stat().st_size == 0
    for grow in (lambda: add(photos, 50, 51), lambda: database.create("more", SETTINGS)):
        with pytest.raises(DiskError, match="the disk is full"):
            grow()
    database.drop("large")
    add(photos, 50, 51)
    assert reserve.stat().st_size == RESERVE_BYTES


def test_compaction_waits_for_room_without_filling_the_disk(database, fill_disk, monkeypatch):
    monkeypatch.setattr("nearfold.index.maintenance.planner._QUIET_SECONDS", 0)
    monkeypatch.setattr("nearfold.index.maintenance.runner._RETRY_SECONDS", -3600)
    collection = filled(database, 250, settings=of_dim(8192))
    fill_disk()
    collection.delete(names(0, 60))
    Maintenance(collection.store).tend()
    assert "compacting needs 6228960 bytes" in collection.info().activity.error
    collection.delete(names(60, 200))
    assert Maintenance(collection.store).tend()
    add(collection, 0, 1)
    assert collection.count() == 51
