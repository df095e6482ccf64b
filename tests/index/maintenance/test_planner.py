import gc
import tracemalloc
import weakref
from types import SimpleNamespace
from unittest.mock import patch

import faiss
import numpy as np
import pytest

from nearfold.index.candidates import generation
from nearfold.index.errors import NotReadyError
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance import planner, runner, tasks
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.values.settings import Settings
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
    where,
)


@pytest.fixture
def clock(monkeypatch):
    """Maintenance's time, which passes only when `now` is raised."""
    fake = SimpleNamespace(now=100.0, monotonic=lambda: fake.now, time=lambda: fake.now)
    for module in planner, runner:
        monkeypatch.setattr(module, "time", fake)
    return fake


def idle(maintenance, clock):
    """Lets a minute pass with no writes, and returns how many tasks were done."""
    done = 0
    for _ in range(6):
        done += maintenance.tend()
        clock.now += 10
    return done


def during_fitting(action):
    """Calls `action` at each report of progress from a fit."""
    build = tasks.build

    def interrupted(rows, settings, queries, progress, *rest):
        return build(rows, settings, queries, lambda share: (progress(share), action()), *rest)

    return patch.object(tasks, "build", interrupted)


def meta(collection):
    return collection.store.view().state.generation


def test_a_first_index_serves_every_process_from_its_next_call(database):
    photos = filled(database, 300)
    with joined(database.folder.path) as other:
        assert other.collection("photos").info().unindexed == 300
        maintain(photos)
        assert other.collection("photos").info().unindexed == 0


def test_a_growing_collection_is_built_folded_and_refitted_unasked(database, clock):
    photos = filled(database, 199)
    maintenance = Maintenance(photos.store)
    assert idle(maintenance, clock) == 0
    history = []
    for start, stop in [(199, 600), (600, 610), (610, 1150), (1150, 1200)]:
        add(photos, start, stop)
        idle(maintenance, clock)
        now = meta(photos)
        history.append((now.number, now.projection_version, now.length))
    assert history == [(1, 1, 600), (1, 1, 600), (2, 1, 1150), (3, 3, 1200)]
    assert files(photos.store.folder, "generation-*") == ["generation-3.npz"]


def test_work_waits_for_a_burst_of_writes_but_not_for_ever(database, clock):
    photos = filled(database, 300)
    maintenance, worked = Maintenance(photos.store), []
    for number in range(300, 308):
        add(photos, number, number + 1)
        worked.append(maintenance.tend())
        clock.now += 0.5
    assert worked == [False] * 6 + [True, False]


def test_rows_of_a_new_kind_lead_to_a_refit(database, clock):
    def rows_along(columns, count):
        vectors = 0.001 * rng.standard_normal((count, 32), np.float32)
        vectors[:, columns] = rng.standard_normal((count, 4))
        return vectors

    rng = np.random.default_rng(0)
    photos = database.create("photos", Settings(dim=32, metric=Metric.L2, reduced_dim=8, m=10))
    photos.upsert(names(0, 1600), rows_along(slice(0, 4), 1600))
    maintenance = Maintenance(photos.store)
    assert idle(maintenance, clock) == 1
    photos.upsert(names(1600, 2200), rows_along(slice(0, 4), 600))
    assert idle(maintenance, clock) == 1
    assert meta(photos).projection_version == 1
    photos.upsert(names(2200, 3000), rows_along(slice(4, 8), 800))
    assert idle(maintenance, clock) == 2
    assert meta(photos).projection_version == 4


def test_an_index_from_another_version_of_faiss_is_rebuilt(database, clock, monkeypatch):
    photos = filled(database, 300)
    maintain(photos)
    with np.load(photos.store.folder / "generation-1.npz") as arrays:
        assert f"FAISS {faiss.__version__}" in str(arrays["writer"])
    assert idle(Maintenance(photos.store), clock) == 0
    monkeypatch.setattr(generation, "_WRITER", "layout 4, FAISS 99.0")
    assert idle(Maintenance(photos.store), clock) == 1


def test_a_build_of_a_few_very_long_vectors_takes_memory_in_step_with_them(database):
    maintain(filled(database, 200, "compiled"))
    wide = filled(database, 200, "wide", of_dim(8192))
    tracemalloc.start()
    try:
        maintain(wide)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert meta(wide)
    assert peak < 4 * 8192**2  # One float32 matrix with a row and a column for each dimension.


def test_progress_shows_in_other_processes(database):
    photos, seen = filled(database, 300), []
    with joined(database.folder.path) as other:
        with during_fitting(lambda: seen.append(other.collection("photos").info().activity)):
            maintain(photos)
        assert other.collection("photos").info().activity.task == ""
    shares = [activity.progress for activity in seen]
    assert {activity.task for activity in seen} == {"building"}
    assert 0 < shares[0] < shares[-1] <= 1


def test_compaction_gives_back_disk_and_memory(database):
    photos = database.create("photos", of_dim(512))
    add(photos, 0, 1500, text="x" * 1500)
    before, old = photos.info().disk_bytes, photos.store.view().rows
    held = [weakref.ref(array) for array in (old.vectors.base, old.ids.text)]
    del old
    photos.delete(where=where({"n": {"$gte": 150}}))
    expected = items(photos)
    maintain(photos)
    gc.collect()
    assert photos.info().disk_bytes < 0.15 * before
    assert [reference() for reference in held] == [None, None]
    assert items(photos) == expected


def test_writes_that_race_a_compaction_are_all_kept(database):
    photos, twin = filled(database, 400), filled(database, 400, "twin")
    rounds = iter(range(100))

    def write():
        number = next(rounds)
        for collection in (photos, twin):
            add(collection, 390 + 10 * number, 405 + 10 * number, seed=1)
            collection.delete([str(200 + number), str(391 + 10 * number)])
            collection.patch([str(300 + number)], ['{"seen": true}'])

    for collection in (photos, twin):
        collection.delete(names(0, 150))
    with during_fitting(write):
        maintain(photos)
    assert files(photos.store.folder, "vectors-*") == ["vectors-1.f32"]
    assert photos.count(where({"seen": True})) == next(rounds) > 1
    with joined(database.folder.path) as other:
        for collection in (photos, other.collection("photos")):
            assert items(collection) == items(twin)
            for key, (vector, _) in items(twin).items():
                assert nearest(collection, np.frombuffer(vector, np.float32), k=1) == [key]


def test_a_second_maintainer_keeps_off_a_collection_that_is_being_worked_on(database):
    photos, results = filled(database, 400), []
    photos.delete(names(0, 150))
    with joined(database.folder.path) as other:
        store = other.collection("photos").store
        with during_fitting(lambda: results.append(Maintenance(store).tend())):
            maintain(photos)
    assert set(results) == {False}
    with joined(database.folder.path) as fresh:
        assert len(items(fresh.collection("photos"))) == 250


def test_what_a_killed_task_left_is_removed(database):
    photos = filled(database, 5)
    for name in ("vectors-1.f32", "generation-1.npz", "generation-2.npz.draft"):
        (photos.store.folder / name).write_bytes(b"half")
    Maintenance(photos.store).tend()
    assert files(photos.store.folder, "*-[0-9]*") == ["vectors-0.f32"]


def test_a_drop_during_a_build_ends_it_quietly(database, caplog):
    photos = filled(database, 300)
    photos.ask_for_build()
    maintenance = Maintenance(photos.store)
    with during_fitting(lambda: database.collections() and database.drop("photos")):
        maintenance.tend()
    assert not maintenance.tend()
    assert not files(database.folder.collections)
    assert not caplog.records


def test_a_failed_task_is_reported_and_tried_again_later(database, clock):
    photos = filled(database, 300)
    maintenance, ticket = Maintenance(photos.store), photos.ask_for_build()
    with patch.object(tasks, "build", side_effect=MemoryError):
        assert maintenance.tend()
        assert not maintenance.tend()
    with pytest.raises(NotReadyError, match='building "photos" failed: MemoryError'):
        photos.has_built(ticket)
    assert idle(maintenance, clock) == 1
    assert meta(photos)
    assert not photos.info().activity.error


def crash(collection):
    """Starts the task that is due in a new maintainer, which dies in it."""
    with patch.object(tasks, "build", side_effect=SystemExit), pytest.raises(SystemExit):
        Maintenance(collection.store).tend()


def test_a_task_that_was_cut_off_once_is_simply_done_again(database):
    photos = filled(database, 300)
    ticket = photos.ask_for_build()
    crash(photos)
    assert Maintenance(photos.store).tend()
    assert photos.has_built(ticket)
    assert meta(photos)


def test_a_task_that_keeps_killing_its_process_fails_and_waits_ever_longer(database, clock):
    photos = filled(database, 300)
    ticket = photos.ask_for_build()
    crash(photos)
    crash(photos)
    for deaths, wait in (2, 20), (3, 40):
        successor = Maintenance(photos.store)
        assert not successor.tend()
        with pytest.raises(NotReadyError, match=f"failed: its process died {deaths} times"):
            photos.has_built(ticket)
        clock.now += wait - 1
        assert not successor.tend()
        assert not successor.is_settled
        clock.now += 1
        with patch.object(tasks, "build", side_effect=SystemExit), pytest.raises(SystemExit):
            successor.tend()
    again = photos.ask_for_build()  # A new request does not wait.
    successor = Maintenance(photos.store)
    assert successor.tend()
    assert photos.has_built(again)
    assert not successor.tend()
    assert successor.is_settled


def test_an_error_is_cleared_when_its_task_is_no_longer_needed(database, clock):
    photos = database.create("photos", SETTINGS)
    maintenance = Maintenance(photos.store)
    add(photos, 0, 200)
    with patch.object(tasks, "build", side_effect=MemoryError):
        idle(maintenance, clock)
    assert photos.info().activity.error
    photos.delete(["0"])
    assert idle(maintenance, clock) == 0
    assert not photos.info().activity.error
