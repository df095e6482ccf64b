"""The maintainer's threads and rounds, in this process, with more collections than stay open."""

import threading
from contextlib import contextmanager

import pytest

from nearfold.index import maintenance
from nearfold.index.maintenance import Maintenance
from nearfold.server import inventory, maintainer, schedule
from nearfold.server.board import Board
from nearfold.server.chores import Chores
from nearfold.server.schedule import Schedule
from tests.index.stores import add, filled, joined
from tests.server.wire import eventually


@pytest.fixture
def maintained(database, tmp_path, monkeypatch):
    """Only a change can then bring a collection to the maintainer's notice a second time."""
    monkeypatch.setattr(maintainer, "_ROUTINE_SECONDS", 1000)
    monkeypatch.setattr(maintenance, "_QUIET_SECONDS", 0.2)

    @contextmanager
    def run():
        chores, board = Chores(), Board(str(tmp_path))
        with joined(database.folder.path) as own:
            own.cache.capacity = 4
            thread = threading.Thread(target=maintainer.Maintainer(own, board).run, args=[chores])
            thread.start()
            try:
                yield own, lambda: {each.name: each for each in board.collections().values()}
            finally:
                chores.stopping.set()
                thread.join()

    return run


def test_writes_to_closed_collections_get_their_builds_and_their_figures(database, maintained):
    for number in range(12):
        filled(database, number, f"c{number}")
    with maintained() as (own, figures):
        eventually(lambda: len(figures()) == 12)
        assert [figures()[f"c{number}"].items for number in range(12)] == list(range(12))
        closed = sorted(figures().keys() - {each.name for each in own.cache})[:6]
        for name in closed:
            add(database.collection(name), 0, 300)
        eventually(lambda: [figures()[name].builds for name in closed] == [1] * 6)
        assert {(figures()[name].items, figures()[name].unindexed) for name in closed} == {(300, 0)}
        database.drop(closed[0])
        eventually(lambda: closed[0] not in figures())


def test_a_restart_opens_only_the_collections_that_have_changed(database, maintained, monkeypatch):
    monkeypatch.setattr(inventory, "_WORTH_SAVING", 4)
    monkeypatch.setattr(maintainer, "_SWEEP_SECONDS", 0)
    for name in "abcd":
        filled(database, 5, name)
    with maintained():
        eventually((database.folder.path / "nearfold.inventory").exists)
    add(database.collection("c"), 5, 6)
    with maintained() as (own, figures):
        eventually(lambda: sum(each.items for each in figures().values()) == 21)
        eventually(lambda: [each for each in own.cache if each.name == "c"])
        assert {each.name for each in own.cache} <= {"a", "c"}  # One gets the routine visit.


def test_long_tasks_hold_up_neither_small_collections_nor_session_expiry(
    database, maintained, monkeypatch
):
    running, swept, go_on, build = [], [], threading.Event(), Maintenance._build

    def held(self, *arguments):
        if self._record.name.startswith("large"):
            running.append(self._record.name)
            go_on.wait()
        build(self, *arguments)

    monkeypatch.setattr(Maintenance, "_build", held)
    monkeypatch.setattr(maintainer, "_SWEEP_SECONDS", 0)
    monkeypatch.setattr(maintainer, "is_large", lambda each: each.name.startswith("large"))
    for name in "large1", "large2", "large3":
        filled(database, 300, name)
    with maintained() as (own, figures):
        try:
            eventually(lambda: sum(each.building for each in figures().values()) == 2)
            monkeypatch.setattr(own.session_store, "remove_expired", lambda: swept.append(1))
            filled(database, 300, "small").build()
            assert swept
            assert len(running) == 2
        finally:
            go_on.set()
        eventually(lambda: [each.builds for each in figures().values()] == [1] * 4)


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
