"""Cuts the power at every sync of every kind of write, and starts again from what is left."""

import shutil
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from nearfold.index.candidates.generation import read_checked
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DamagedError, DiskError
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.storage.disk.sqlite import Sqlite
from tests.index.storage.power import Recorder, write_tree
from tests.index.stores import SETTINGS, add, files, filled, items, maintain, names, started, where


def holdings(database):
    collections = [database.collection(entry.name) for entry in database.catalog.entries()]
    for collection in collections:
        meta = collection.store.view().state.generation
        assert not meta or read_checked(collection.store.folder, meta)
    return {each.name: items(each) for each in collections}, database.catalog.aliases()


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The recorded syncs, what the folder held before each step, and the disks tried so far."""
    root = tmp_path_factory.mktemp("power")
    recorder, states = Recorder(root), [({}, {})]

    def photos():
        return database.collection("photos")

    def compact():
        maintain(photos())
        assert files(photos().store.folder, "*-[0-9]*") == ["generation-2.npz", "vectors-1.f32"]

    steps = [
        lambda: None,  # The first start.
        lambda: database.create("photos", SETTINGS),
        lambda: add(photos(), 0, 300),
        lambda: maintain(photos()),
        lambda: add(photos(), 280, 320, seed=1),
        lambda: photos().patch(["7", "8"], ['{"seen": true}'] * 2),
        lambda: photos().delete(names(0, 60)),
        lambda: photos().delete(where=where({"n": {"$gte": 310}})),
        compact,
        lambda: add(photos(), 400, 410),
        lambda: database.restore("copy", list(write_snapshot(photos()))),
        lambda: database.catalog.set_alias("live", "copy"),
        lambda: database.drop("photos"),
    ]
    with recorder.recording(), ExitStack() as stack:
        database = stack.enter_context(started(root / "deep" / "data"))
        for step in steps:
            step()
            recorder.note()
            recorder.step += 1
            states.append(holdings(database))
    return recorder, [*states, states[-1]], {}  # Stopping changes nothing.


def check_every_outcome(history, folder, without=None):
    """Returns how many different disks it tried."""
    recorder, states, known = history
    trees = set()
    for point, tree in recorder.outcomes(without):
        if tree not in known:
            write_tree(folder, tree)
            with patch("os.fsync"), started(folder / "deep" / "data") as database:
                database.finish_drops()
                held = holdings(database)
                assert len(files(database.folder.collections)) == len(held[0])
                assert not files(database.folder.path / "nearfold.scratch")
                assert held in states
            known[tree] = states.index(held)
            shutil.rmtree(folder)
        trees.add(tree)
        has_returned = point.synced is None
        assert states[known[tree]] in states[point.step + has_returned : point.step + 2]
    return len(trees)


def test_a_power_cut_leaves_what_was_acknowledged_and_all_or_none_of_the_rest(history, tmp_path):
    assert check_every_outcome(history, tmp_path / "cut") > 100


@pytest.mark.parametrize(
    "site",
    [
        "file in VectorFile.append",
        "file in Generation.save",
        "folder in Generation.save",
        "file in DataFolder._claim_format",
        "folder in _make_durably",
        "folder in Database._add",
        "folder in DataFolder.remove_collection",
        "SQLite's log",
        "SQLite's database",
    ],
)
def test_the_check_fails_when_a_sync_is_left_out(history, tmp_path, site):
    assert site in {point.site for point in history[0].moments}
    with pytest.raises((AssertionError, DamagedError)):
        check_every_outcome(history, tmp_path / "cut", without=site)


def failed_upsert(collection):
    with pytest.raises(DiskError):
        add(collection, 20, 30)


def failed_compaction(collection):
    Maintenance(collection.store).tend()
    assert collection.info().activity.error


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("fail", [failed_upsert, failed_compaction])
def test_a_commit_left_in_doubt_never_comes_back_to_files_that_have_changed(tmp_path, fail):
    (root := tmp_path / "root").mkdir()
    recorder = Recorder(root)
    # A writer that is killed in its commit has no chance to empty the log.
    with recorder.recording(), patch.object(Sqlite, "empty_log"), started(root) as database:
        collection = filled(database, 20)
        collection.delete(names(0, 10))
        collection.ask_for_build()
        recorder.step, recorder.fail_next_commit = 1, True
        fail(collection)
        add(collection, 40, 45)
    counts = set()
    for number, tree in enumerate({tree for at, tree in recorder.outcomes() if at.step}):
        write_tree(tmp_path / str(number), tree)
        with patch("os.fsync"), started(tmp_path / str(number)) as database:
            counts.add(len(items(database.collection("photos"))))
    assert counts == ({10, 15, 20} if fail is failed_upsert else {10, 15})
