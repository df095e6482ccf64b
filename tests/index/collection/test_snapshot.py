import errno
import io
import json
import time
import zipfile
from unittest.mock import Mock, patch

import numpy as np
import pytest

from nearfold.index.collection.local import LocalCollection
from nearfold.index.collection.snapshot import restore_snapshot, taken_at, write_snapshot
from nearfold.index.errors import AlreadyExistsError, InvalidInputError
from nearfold.index.storage.collection_store import CollectionStore
from tests.index.stores import DIM, add, files, filled, items, maintain, names, started


def snapshot_of(collection):
    return b"".join(write_snapshot(collection))


def rewritten(snapshot, member, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(snapshot)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == member else old.read(name))
    return result.getvalue()


def assert_refused(database, snapshot, message="damaged or incomplete"):
    with pytest.raises(InvalidInputError, match=message):
        database.restore("copy", [snapshot])
    assert [entry.name for entry in database.catalog.entries()] == ["photos"]
    assert len(files(database.folder.collections)) == 1
    assert not files(database.folder.path / "nearfold.scratch")


def test_a_snapshot_is_of_one_commit_whatever_happens_while_it_streams(
    database, tmp_path, monkeypatch
):
    monkeypatch.setattr("nearfold.index.collection.local_reader._STEP_BYTES", 1000)
    photos = filled(database, 150)
    before, stream = items(photos), write_snapshot(photos)
    first = next(stream)
    add(photos, 100, 160, seed=1)
    photos.patch(["90"], ['{"n": null}'])
    photos.delete(names(0, 80))
    maintain(photos)
    assert files(photos.store.folder, "vectors-*") == ["vectors-1.f32"]
    database.drop("photos")
    with started(tmp_path / "elsewhere") as other:
        copy = other.restore("copy", [first, *stream])
        assert items(copy) == before
        assert copy.settings == photos.settings


def test_calibration_queries_travel_and_deleted_items_do_not(database):
    photos = filled(database, 5)
    gone = add(photos, 5, 6, secret="swordfish")
    photos.delete(["5"])
    queries = np.ones((2, DIM), np.float32)
    photos.ask_for_build(queries)
    snapshot = snapshot_of(photos)
    assert b"swordfish" not in snapshot
    assert gone.tobytes() not in snapshot
    with database.restore("copy", [snapshot]).store.read() as transaction:
        assert transaction.part("queries") == queries.tobytes()


def test_an_empty_collection_is_restored_but_never_over_another(database):
    snapshot = snapshot_of(filled(database, 0))
    assert database.restore("copy", [snapshot]).count() == 0
    with pytest.raises(AlreadyExistsError):
        database.restore("photos", [snapshot])


def test_a_snapshot_says_when_it_was_taken(database, tmp_path):
    photos, path, before = filled(database, 2), tmp_path / "photos.zip", time.time()
    path.write_bytes(snapshot_of(photos))
    assert before <= taken_at(path) <= time.time()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InvalidInputError):
        taken_at(path)


@pytest.mark.parametrize(
    "error", [ValueError("bug"), KeyError("bug"), RuntimeError("bug"), OSError(errno.EINVAL, "bug")]
)
@pytest.mark.parametrize(
    "step",
    [
        (CollectionStore, "create"),
        (CollectionStore, "append"),
        (LocalCollection, "count"),
        (LocalCollection, "ask_for_build"),
    ],
)
def test_an_error_of_the_server_is_not_blamed_on_the_snapshot(database, step, error):
    photos = filled(database, 3)
    photos.ask_for_build(np.ones((1, DIM)))
    snapshot = snapshot_of(photos)
    with patch.object(*step, side_effect=error), pytest.raises(type(error)) as raised:
        database.restore("copy", [snapshot])
    assert raised.value is error


def test_nor_is_a_refusal_to_create_or_a_failing_disk(database, tmp_path):
    snapshot = snapshot_of(filled(database, 3))
    with pytest.raises(InvalidInputError, match=r"^shards is 0"):
        restore_snapshot([snapshot], tmp_path, Mock(side_effect=InvalidInputError("shards is 0")))
    failing = patch("zipfile.ZipFile.read", side_effect=OSError(errno.EIO, "the disk failed"))
    with failing, pytest.raises(OSError, match="the disk failed"):
        database.restore("copy", [snapshot])


def test_a_snapshot_cut_short_anywhere_is_refused(database):
    snapshot = snapshot_of(filled(database, 3))
    for length in range(0, len(snapshot), 23):
        assert_refused(database, snapshot[:length])


def test_a_changed_byte_is_refused_or_changes_nothing(database):
    photos = filled(database, 3)
    snapshot, refused = snapshot_of(photos), 0
    for position in range(0, len(snapshot), 17):
        damaged = bytearray(snapshot)
        damaged[position] ^= 0x81
        try:
            assert items(database.restore("copy", [damaged])) == items(photos)
            database.drop("copy")
        except InvalidInputError:
            refused += 1
    assert refused > len(snapshot) / 17 / 2
    assert len(files(database.folder.collections)) == 1


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("collection.json", lambda _: json.dumps({"format": 2}), "format 2, .* upgrade"),
        ("collection.json", lambda data: data.replace(b'"dim":8', b'"dim":0'), "dim is 0"),
        ("0.json", lambda data: data.replace(b'"1"', b'"0"'), "holds 2 of 3 items"),
        ("0.f32", lambda data: b"\xff" * len(data), "finite"),
        ("0.f32", lambda data: data[32:], "3 ids but 2 vectors"),
    ],
)
def test_a_well_formed_file_with_wrong_contents_is_refused(database, member, change, message):
    assert_refused(database, rewritten(snapshot_of(filled(database, 3)), member, change), message)
