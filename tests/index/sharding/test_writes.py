"""Writes over shards in this process, whose requests a test can hold back."""

import numpy as np
import pytest

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError, UnavailableError
from nearfold.index.sharding import write_queue, writes
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Shard
from nearfold.index.values.writes import Existing
from tests.index.sharding.intercepted import Intercepted
from tests.index.stores import DIM, SETTINGS, add, items, names


@pytest.fixture
def coordinators(database, monkeypatch):
    monkeypatch.setattr(write_queue, "_GRACE_SECONDS", 0)
    shards = [Shard(database.create(f"s{n}", SETTINGS), database.session_store) for n in range(2)]
    return [ShardedCollection("uid", "c", SETTINGS, Intercepted(shards)) for _ in range(2)]


def is_commit(request):
    return isinstance(request, writes.Apply)


def test_a_request_that_runs_after_its_caller_gave_up_changes_nothing_written_since(coordinators):
    first, second = coordinators
    queued = []

    def hang(_, request, run):
        if not is_commit(request):
            return run()
        queued.append(run)
        raise UnavailableError("it hangs")

    first.shards.intercept = hang
    with pytest.raises(UnavailableError):
        add(first, 0, 10, v="late")
    add(second, 0, 10, v="new")
    assert [run() for run in queued] == [None, None]
    assert list(items(second, {"v": "new"})) == names(0, 10)


def test_a_write_whose_caller_left_while_it_took_tickets_is_not_sent(coordinators):
    sent = []
    coordinators[0].shards.intercept = lambda _, request, run: sent.append(request) or run()
    with only_while(lambda: False), pytest.raises(CancelledError):
        add(coordinators[0], 0, 10)
    assert sent
    assert not any(map(is_commit, sent))


def overtake_once(coordinator, write):
    """Makes `write` just before the coordinator's next commit reaches shard 1."""

    def intercept(number, request, run):
        if number == 1 and is_commit(request):
            coordinator.shards.intercept = lambda number, request, run: run()
            write()
        return run()

    coordinator.shards.intercept = intercept


def test_a_slow_write_that_is_still_wanted_takes_a_new_turn_and_is_made_once(coordinators):
    first, second = coordinators
    overtake_once(first, lambda: add(second, 10, 20))
    assert first.upsert(names(0, 10), np.ones((10, DIM)), existing=Existing.ERROR) == 0
    assert first.count() == 20


def test_a_write_that_is_refused_after_a_part_was_made_says_so(coordinators):
    first, second = coordinators
    overtake_once(first, lambda: add(second, 0, 10))
    with pytest.raises(UnavailableError, match="only some shards"):
        first.upsert(names(0, 10), np.ones((10, DIM)), existing=Existing.ERROR)


def test_statistics_of_the_shards_that_are_up_do_not_serve_whole_searches(database):
    shards = [Shard(database.create(f"s{n}", SETTINGS), database.session_store) for n in range(16)]
    collection = ShardedCollection("uid", "c", SETTINGS, Intercepted(shards))
    add(collection, 0, 400)
    smallest = min(range(16), key=lambda number: shards[number].collection.count())

    def stats(down):
        def intercept(number, _, run):
            return UnavailableError("it is down") if number == down else run()

        collection.shards.intercept = intercept
        with collection.read(allow_partial=True) as reader:
            return reader.stats()

    incomplete, whole = stats(down=smallest), stats(down=None)
    assert whole is not incomplete
    assert stats(down=None) is whole
