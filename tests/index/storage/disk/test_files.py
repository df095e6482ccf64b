import errno
import fcntl
import gc
import os
import resource
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from nearfold.index.collection.local import LocalCollection
from nearfold.index.errors import DiskError
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.disk.files import OpenFilesError, write_durably
from nearfold.index.storage.disk.reserve import RESERVE_BYTES
from tests.index.stores import SETTINGS, add, filled, items, maintain, nearest, started

FULL_SYNC = 51  # As on macOS.


@pytest.fixture
def full_sync(monkeypatch):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", FULL_SYNC, raising=False)
    with patch("fcntl.fcntl") as call:
        yield call


def test_where_there_is_a_full_sync_nothing_is_synced_by_less(full_sync, tmp_path):
    with patch("os.fsync") as fsync, started(tmp_path) as database:
        photos = filled(database, 5)
        full_sync.reset_mock()
        add(photos, 5, 6)
        assert [call.args[1] for call in full_sync.call_args_list] == [FULL_SYNC]
        for sqlite in photos.store.sqlite, database.folder.catalog, database.folder.sessions:
            with sqlite.connection() as connection:
                assert connection.pragma("fullfsync") == 1
                assert connection.pragma("checkpoint_fullfsync") == 1
    fsync.assert_not_called()


def test_a_full_sync_gives_way_to_fsync_only_where_it_is_unsupported(full_sync, tmp_path):
    full_sync.side_effect = OSError(errno.ENOTSUP, "")
    with patch("os.fsync") as fsync:
        write_durably(tmp_path / "file", b"data")
    assert fsync.call_count == 2  # The file and its folder.
    full_sync.side_effect = OSError(errno.EIO, "the disk failed")
    with pytest.raises(DiskError, match="the disk failed"):
        write_durably(tmp_path / "file", b"data")


@contextmanager
def descriptors_left(count):
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(limits[0], 1024), limits[1]))
    try:
        with suppress(OSError):
            while True:
                taken.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(count):
            os.close(taken.pop())
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def closed(tmp_path):
    """What `CollectionStore` takes to open a collection that nothing has open."""
    with started(tmp_path) as database:
        photos = filled(database, 300)
        maintain(photos)
        arguments = photos.store.folder, "photos", database.folder.reserve
    del database, photos
    gc.collect()
    return arguments


def test_a_lack_of_descriptors_is_called_that_wherever_it_strikes(closed, tmp_path):
    def use(folder):
        CollectionStore.create(folder, "new", SETTINGS, closed[2])
        add(LocalCollection(CollectionStore(*closed)), 0, 1)

    failed = set()
    for count in range(9):
        (folder := tmp_path / str(count)).mkdir()
        try:
            with descriptors_left(count):
                use(folder)
        except OpenFilesError as error:
            failed.add(str(error).removeprefix("cannot open ").partition(": too many open")[0])
    assert failed >= {"vectors-0.f32", "record.db"}
    assert closed[2].path.stat().st_size == RESERVE_BYTES
    use(tmp_path)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_a_collections_files_close_with_its_last_reference(closed):
    def held():
        links = [each for each in Path("/proc/self/fd").iterdir() if each.exists()]
        names = [
            *map(str, map(Path.readlink, links)),
            *Path("/proc/self/maps").read_text().splitlines(),
        ]
        return sorted(Path(name).name for name in names if str(closed[0]) in name)

    gc.disable()
    try:
        photos = LocalCollection(CollectionStore(*closed))
        vectors = add(photos, 0, 10)
        assert nearest(photos, vectors[3], k=1) == ["3"]
        assert len(items(photos, {"n": {"$lt": 5}})) == 5
        assert "vectors-0.f32" in held()
        photos.store.sqlite.close()
        del photos
        assert held() == []
    finally:
        gc.enable()
