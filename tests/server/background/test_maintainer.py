"""The maintainer's threads and rounds, in this process, with more collections than stay open."""

import threading
from contextlib import contextmanager

import pytest

from nearfold.index.maintenance import planner
from nearfold.index.maintenance.planner import Task
from nearfold.index.maintenance.tasks import run_build
from nearfold.index.storage.damage import Scrubber
from nearfold.index.storage.session_store import Round
from nearfold.index.storage.task_status import TaskStatus
from nearfold.server.background import inventory, maintainer, schedule
from nearfold.server.background.schedule import Permits, Schedule
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.telemetry.prometheus import exposition
from nearfold.server.telemetry.stats import StatsFiles
from tests.index.stores import add, filled, flip, joined
from tests.server.wire import eventually


@pytest.fixture
def maintained(database, tmp_path, monkeypatch):
    """Only a change can then bring a collection to the maintainer's notice a second time."""
    monkeypatch.setattr(maintainer, "_ROUTINE_SECONDS", 1000)
    monkeypatch.setattr(planner, "_QUIET_SECONDS", 0.2)

    @contextmanager
    def run():
        periodic, stats = Periodic(), StatsFiles(str(tmp_path))
        with joined(database.folder.path) as own:
            own.cache.capacity = 4
            thread = threading.Thread(target=maintainer.Maintainer(own, stats).run, args=[periodic])
            thread.start()
            try:
                yield own, lambda: {each.name: each for each in stats.collections().values()}
            finally:
                periodic.stopping.set()
                thread.join()

    return run


def test_writes_to_closed_collections_get_their_builds_and_their_metrics(database, maintained):
    for number in range(12):
        filled(database, number, f"c{number}")
    with maintained() as (own, metrics):
        eventually(lambda: len(metrics()) == 12)
        assert [metrics()[f"c{number}"].items for number in range(12)] == list(range(12))
        closed = sorted(metrics().keys() - {each.name for each in own.cache})[:6]
        for name in closed:
            add(database.collection(name), 0, 300)
        eventually(lambda: [metrics()[name].builds for name in closed] == [1] * 6)
        assert {(metrics()[name].items, metrics()[name].unindexed) for name in closed} == {(300, 0)}
        database.drop(closed[0])
        eventually(lambda: closed[0] not in metrics())


def test_damage_that_the_scrub_finds_is_a_metric_until_it_is_repaired(
    database, maintained, tmp_path
):
    def shows(count):
        body, _ = exposition(Config(data=str(tmp_path), address="", runtime=str(tmp_path)))
        return f'nearfold_damaged_items{{collection="photos"}} {count}.0' in body.decode()

    photos = filled(database, 5)
    flip(photos.store.view().rows.integrity.file.path, 0)
    with maintained():
        Scrubber().step(photos.store.view())
        eventually(lambda: shows(1), seconds=30)
        add(photos, 0, 1)
        eventually(lambda: shows(0), seconds=30)


def test_a_restart_opens_only_the_collections_that_have_changed(database, maintained, monkeypatch):
    monkeypatch.setattr(inventory, "_WORTH_SAVING", 4)
    monkeypatch.setattr(maintainer, "_SWEEP_SECONDS", 0)
    for name in "abcd":
        filled(database, 5, name)
    with maintained():
        eventually((database.folder.path / "nearfold.inventory").exists)
    add(database.collection("c"), 5, 6)
    with maintained() as (own, metrics):
        eventually(lambda: sum(each.items for each in metrics().values()) == 21)
        eventually(lambda: [each for each in own.cache if each.name == "c"])
        assert {each.name for each in own.cache} <= {"a", "c"}  # One gets the routine visit.


def test_sessions_whose_collection_is_gone_are_swept(database, maintained):
    kept, gone = (filled(database, 5, name).uid for name in ("kept", "gone"))
    first = Round([], False, [], [])
    owners = {"a": kept, "b": gone, "c": gone}
    create = database.session_store.create
    sessions = [create(uid, name, None, b"", first) for name, uid in owners.items()]
    with pytest.MonkeyPatch.context() as patch:  # As a drop that raced a start in 0.1.0.
        patch.setattr(database.session_store, "remove_of_collection", lambda _: None)
        database.drop("gone")
    assert database.session_store.count() == 3
    with maintained():
        eventually(lambda: database.session_store.count() == 1, seconds=30)
    assert database.session_store.load(sessions[0].id)[0].collection == kept


def test_long_tasks_hold_up_neither_small_collections_nor_session_expiry(
    database, maintained, monkeypatch
):
    running, swept, go_on, build = [], [], threading.Event(), run_build

    def held(store, *arguments):
        if store.name.startswith("large"):
            running.append(store.name)
            go_on.wait()
        build(store, *arguments)

    monkeypatch.setitem(planner._RUN, Task.BUILD, held)
    monkeypatch.setattr(maintainer, "_SWEEP_SECONDS", 0)
    monkeypatch.setattr(maintainer, "is_large", lambda each: each.name.startswith("large"))
    for name in "large1", "large2", "large3":
        filled(database, 300, name)
    with maintained() as (own, metrics):
        try:
            eventually(lambda: sum(each.building for each in metrics().values()) == 2)
            monkeypatch.setattr(own.session_store, "remove_expired", lambda: swept.append(1))
            filled(database, 300, "small").build()
            assert swept
            assert len(running) == 2
        finally:
            go_on.set()
        eventually(lambda: [each.builds for each in metrics().values()] == [1] * 4)


@pytest.mark.parametrize(
    "left", [TaskStatus("building"), TaskStatus("building", 0, "died", crashes=2)]
)
def test_a_collection_whose_task_crashed_builds_alone(database, maintained, monkeypatch, left):
    running, overlaps, looks = set(), [], []
    build, permit = run_build, maintainer.Maintainer._permit

    def watched(store, *arguments):
        running.add(store.name)
        seen = len(looks)
        eventually(lambda: len(overlaps) == 2 or len(running) > 1 or len(looks) > seen + 12)
        overlaps.append(set(running))
        build(store, *arguments)
        running.remove(store.name)

    monkeypatch.setitem(planner._RUN, Task.BUILD, watched)
    monkeypatch.setattr(
        maintainer.Maintainer, "_permit", lambda *each: looks.append(1) or permit(*each)
    )
    monkeypatch.setattr(maintainer, "is_large", lambda _: True)
    for name in "ab":
        left.write(filled(database, 300, name).store.folder)
    filled(database, 300, "healthy")
    with maintained() as (_, metrics):
        eventually(lambda: [each.builds for each in metrics().values()] == [1] * 3)
    assert sorted(map(sorted, overlaps)) == [["a"], ["b"], ["healthy"]]


def test_overlapping_tasks_make_way_for_one_that_must_run_alone(monkeypatch):
    monkeypatch.setattr(schedule, "_RESERVED_SECONDS", 1000)
    permits = Permits(2)
    with (
        permits.take() as first,
        permits.take(alone=True, reserve=True) as alone,
        permits.take() as late,
    ):
        assert (first, alone, late) == (True, False, False)
    with permits.take(alone=True, reserve=True) as alone, permits.take() as beside:
        assert (alone, beside) == (True, False)
    with permits.take() as first, permits.take() as second:
        assert (first, second) == (True, True)


def test_collections_that_always_have_work_take_turns(monkeypatch):
    monkeypatch.setattr(schedule, "_TURN_SECONDS", 0)
    turns, plan = [], Schedule(most_active=2)
    plan.add("abcde")
    for _ in range(5):
        plan.give_back(plan.take(), settled=False)
    for _ in range(5):
        assert len(plan.next_round()) == 2
        for _ in range(2):
            turns.append(plan.take())
            plan.give_back(turns[-1], settled=False, worked=True)
    assert "".join(turns) == "cdeabcdeab"
