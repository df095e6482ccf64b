"""Damage is named, never served, and stays within its collection."""

import os
import shutil

import pytest

from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DamagedError
from nearfold.index.feedback import Method
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.marks import Mark
from nearfold.index.storage.compaction import Compaction
from nearfold.index.storage.damage import Scrubber
from nearfold.index.values.options import Include, SearchOptions
from tests.index.stores import add, files, filled, flip, items, maintain, nearest, started

PAGE = 4096


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A stopped server's folder, where "photos" lies in it, and its items."""
    path = tmp_path_factory.mktemp("whole")
    with started(path) as database:
        filled(database, 5, "other")
        photos = filled(database, 300)
        add(photos, 300, 301, text="x" * 3 * PAGE)
        maintain(photos)
        return path, photos.store.folder.relative_to(path), items(photos)


@pytest.fixture
def folder(original, tmp_path):
    """The folder of "photos" in a copy at `tmp_path`."""
    path, relative, _ = original
    shutil.copytree(path, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.reserve"))
    return tmp_path / relative


HARMS = {
    "flipped": lambda path: flip(path, 700),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "removed": lambda path: path.unlink(),
}
each_harm = pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)


@pytest.mark.parametrize(
    ("name", "harm"),
    [("record.db", harm) for harm in HARMS]
    + [("vectors-0.f32", harm) for harm in ("cut short", "emptied", "removed")],
)
def test_a_damaged_collection_is_named_and_can_be_dropped(folder, tmp_path, name, harm):
    HARMS[harm](folder / name)
    with started(tmp_path) as database:
        with pytest.raises(DamagedError, match=f'collection "photos" is damaged: {name}'):
            database.collection("photos")
        assert [len(items(each)) for each in database.collections()] == [5]
        database.drop("photos")
        assert not folder.exists()
        assert filled(database, 3).count() == 3


def test_a_missing_folder_is_named_and_can_be_dropped(folder, tmp_path):
    shutil.rmtree(folder)
    with started(tmp_path) as database:
        with pytest.raises(DamagedError, match=f"its folder {folder.name} is missing"):
            database.collection("photos")
        database.drop("photos")
        assert [entry.name for entry in database.catalog.entries()] == ["other"]


def zero_page(path, position):
    with path.open("r+b") as file:
        file.seek(position // PAGE * PAGE)
        file.write(bytes(PAGE))


@pytest.mark.parametrize("harm", [flip, zero_page])
def test_no_damaged_page_of_the_database_is_served(original, folder, tmp_path, harm):
    path, noticed = folder / "record.db", 0
    whole = path.read_bytes()
    for position in range(PAGE - 20, len(whole), PAGE):
        path.write_bytes(whole)
        harm(path, position)
        with started(tmp_path) as database:
            try:
                assert items(database.collection("photos")) == original[2]
            except DamagedError as error:
                noticed += "record.db" in str(error)
    assert noticed >= len(whole) // PAGE - 3  # Three pages are needed only to write.


@each_harm
def test_a_log_that_lost_acknowledged_commits_is_named(database, tmp_path, harm):
    photos = filled(database, 10)
    photos.delete(["3"])
    copy = shutil.copytree(database.folder.path, tmp_path / "crashed")
    folder = copy / "collections" / photos.store.folder.name
    harm(folder / "record.db-wal")
    with started(copy) as restarted, pytest.raises(DamagedError, match="db-wal has lost commits"):
        restarted.collection("photos")
    (folder / "record.seq").unlink()  # The way to accept the loss.
    with started(copy) as restarted:
        assert restarted.collection("photos").count() in (0, 10)


def start_session(database):
    options = {"method": Method(), "options": SearchOptions(), "include": Include()}
    return database.sessions.start(database.collection("photos"), [Mark("0")], **options)


@each_harm
def test_a_log_that_lost_rounds_of_a_session_is_named(database, tmp_path, harm):
    filled(database, 10)
    session = start_session(database)
    database.session_store._sqlite.empty_log()
    database.sessions.feedback(session.id, [Mark("1")])
    copy = shutil.copytree(database.folder.path, tmp_path / "crashed")
    harm(copy / "sessions.db-wal")
    with started(copy) as restarted:
        for call in (lambda: restarted.sessions.get(session.id), lambda: start_session(restarted)):
            with pytest.raises(DamagedError, match=r"sessions\.db-wal has lost commits 2 to 2"):
                call()
        assert restarted.collection("photos").count() == 10
        (copy / "sessions.seq").unlink()
        assert restarted.sessions.get(session.id).round == 0


@each_harm
def test_a_log_that_lost_a_change_to_the_catalog_is_named(database, tmp_path, harm):
    filled(database, 1)
    with database.folder.catalog.connection() as reader:  # It keeps the change in the log.
        reader.execute("BEGIN; SELECT * FROM aliases").fetchall()
        database.catalog.set_alias("live", "photos")
        copy = shutil.copytree(database.folder.path, tmp_path / "crashed")
    harm(copy / "catalog.db-wal")
    with started(copy) as restarted, pytest.raises(DamagedError, match=r"catalog\.db-wal has lost"):
        restarted.catalog.aliases()


@pytest.mark.parametrize("checkpoint", ["closing", "writing"])
def test_a_log_damaged_in_use_is_not_copied_under_new_checksums(tmp_path, checkpoint):
    with started(tmp_path) as database:
        photos = filled(database, 10)
        add(photos, 10, 11, text="x" * 3 * PAGE + "swordfish" + "x" * 2 * PAGE)
        log = photos.store.folder / "record.db-wal"
        flip(log, log.read_bytes().index(b"swordfish"))
        if checkpoint == "writing":
            add(photos, 11, 16, text="x" * 1_000_000)
            with pytest.raises(DamagedError, match=r"record\.db-wal fails its checks"):
                photos.count()
    with started(tmp_path) as database, pytest.raises(DamagedError, match="db-wal has lost"):
        database.collection("photos")


def test_damage_to_a_page_that_the_log_holds_again_loses_nothing(tmp_path):
    with started(tmp_path) as database:
        photos = filled(database, 1)
        add(photos, 1, 2, text="swordfish")
        add(photos, 2, 3)
        before, log = items(photos), photos.store.folder / "record.db-wal"
        flip(log, log.read_bytes().index(b"swordfish"))
    assert not log.exists()
    with started(tmp_path) as database:
        assert items(database.collection("photos")) == before


@each_harm
def test_the_commit_marker_and_task_status_can_be_lost(original, folder, tmp_path, harm):
    (folder / "record.seq").write_bytes(b"\x07" * 1000)
    for name in ("record.seq", "activity.json"):
        harm(folder / name)
    with started(tmp_path) as database:
        photos = database.collection("photos")
        maintain(photos)
        assert items(photos) == original[2]


@each_harm
@pytest.mark.parametrize("while_running", [False, True])
def test_a_damaged_generation_is_rebuilt(folder, tmp_path, harm, while_running):
    with started(tmp_path) as database:
        photos = database.collection("photos")
        maintenance = Maintenance(photos.store)
        if while_running:
            assert not maintenance.tend()
        harm(folder / "generation-1.npz")
        vectors = add(photos, 400, 401)
        assert nearest(photos, vectors[0], k=1) == ["400"]
        assert photos.info().index is None
        photos.ask_for_build()
        assert maintenance.tend()
        photos.generation.refresh()
        assert photos.info().index
        assert files(folder, "generation-*") == ["generation-2.npz"]


def test_a_vector_file_shortened_in_use_is_neither_padded_nor_read_past_its_end(folder, tmp_path):
    with started(tmp_path) as database:
        photos = database.collection("photos")
        os.truncate(folder / "vectors-0.f32", 64)
        for call in (
            lambda: add(photos, 400, 401),
            lambda: list(write_snapshot(photos)),
            lambda: Scrubber().step(photos.store.view()),
            lambda: Compaction.of(photos.store, photos.store.view()),
        ):
            with pytest.raises(DamagedError, match=r"vectors-0\.f32 is .*cut short"):
                call()


@each_harm
def test_a_damaged_catalog_is_named_and_can_be_made_again(original, folder, tmp_path, harm):
    harm(tmp_path / "catalog.db")
    with pytest.raises(DamagedError, match=r"catalog\.db"), started(tmp_path) as database:
        database.finish_drops()
    (tmp_path / "catalog.db").unlink(missing_ok=True)
    (tmp_path / "rebuild-catalog").touch()
    with started(tmp_path) as database:
        assert items(database.collection("photos")) == original[2]
        assert database.collection("other").count() == 5
    assert not (tmp_path / "rebuild-catalog").exists()


def test_damaged_sessions_leave_collections_alone_and_can_be_discarded(folder, tmp_path):
    flip(tmp_path / "sessions.db", 700)
    with started(tmp_path) as database:
        with pytest.raises(DamagedError, match=r"sessions\.db"):
            database.sessions.store.count()
        assert database.collection("photos").count() == 301
        database.drop("other")
    (tmp_path / "sessions.db").unlink()
    with started(tmp_path) as database:
        assert database.sessions.store.count() == 0
