"""The step from storage format 1 to 2."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.errors import DamagedError
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.data_folder import DataFolder
from tests.formats.test_format_1 import EXPECTED, STORED
from tests.index.storage.power import Recorder, write_tree
from tests.index.stores import flip, items, started


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(STORED / "data.zip", tmp_path / "old")
    return tmp_path / "old"


def assert_whole(database):
    for name, expected in EXPECTED["collections"].items():
        found = items(database.collection(name))
        assert found.keys() == expected["items"].keys()
        for key, item in expected["items"].items():
            assert found[key][1] == item["payload"]
            assert np.allclose(np.frombuffer(found[key][0], np.float32), item["vector"])
    assert database.catalog.aliases().items() >= {("live", "photos"), ("garden", "flowers")}
    for session in EXPECTED["sessions"].values():
        assert database.sessions.get(session["id"]).page.items.ids == session["rounds"][-1]["ids"]


def test_a_kill_or_a_power_cut_at_any_step_loses_nothing(old, tmp_path):
    recorder = Recorder(old)
    with recorder.recording():
        for path in old, *old.rglob("*"):
            recorder.note(path.stat().st_ino)
        recorder.step = 1
        with started(old) as database:
            assert_whole(database)
            database.catalog.set_alias("new", "empty")
    trees = {tree for at, tree in (*recorder.kills(), *recorder.outcomes()) if at.step}
    formats = set()
    for tree in trees:
        write_tree(cut := tmp_path / "cut", tree)
        formats.add((cut / "nearfold.format").read_text())
        with patch("os.fsync"), started(cut) as database:
            assert_whole(database)
        shutil.rmtree(cut)
    assert len(trees) > 15
    assert formats == {"1\n", "2\n"}


def photos_in(folder):
    (vectors,) = folder.glob("collections/*/vectors-1.f32")
    return vectors


def test_processes_that_open_an_old_collection_at_once_migrate_it_once(old):
    def opened(_):
        return CollectionStore(photos_in(old).parent, "photos", DataFolder(old).reserve)

    with DataFolder(old).claim(), ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(opened, range(4)))
        counts = {store.view().rows.live.count for store in stores}
        for store in stores:
            store.sqlite.close()
    assert counts == {len(EXPECTED["collections"]["photos"]["items"])}


def test_vectors_that_fail_their_old_checksum_get_no_new_ones(old):
    flip(photos_in(old), 700)
    with started(old) as database:
        with pytest.raises(DamagedError, match=r"vectors-1\.f32 fails its checksum"):
            database.collection("photos")
        assert database.collection("flowers").count() == 40
    flip(photos_in(old), 700)
    with started(old) as database:
        assert_whole(database)
