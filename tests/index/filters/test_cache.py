import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from nearfold.index.cancellation import checkpoint, only_while
from nearfold.index.errors import CancelledError
from nearfold.index.filters import Exists, In
from nearfold.index.filters.cache import ColumnCache
from nearfold.index.filters.tree import Bounds, Range
from tests.index.filters.history import Payloads, pin

A_IS_ONE = In(("a",), (1,))


@dataclass(frozen=True)
class Interrupted(Payloads):
    """Runs `before` at the start of every read."""

    before: object = None

    def payloads(self, since=None, start=0):
        self.before()
        return super().payloads(since, start)


def bytes_in(cache):
    return sum(column.nbytes for column in cache.pin().values())


def test_a_field_is_loaded_once_and_then_caught_up():
    cache, first = ColumnCache(), Payloads().commit([{"a": 1}, {"a": 2}])
    second = first.commit([{"a": 1}], patch={0: {}})
    assert first.found(pin(cache), A_IS_ONE) == first.found(pin(cache), A_IS_ONE) == [0]
    early = pin(cache)
    assert second.found(pin(cache), A_IS_ONE) == [2]
    assert first.found(early, A_IS_ONE) == [0]
    assert first.reads == [None, first.seq]


def test_a_commit_older_than_every_version_sees_its_own_values():
    cache, old = ColumnCache(), Payloads().commit([{"a": 1}, {"a": 1}])
    pinned = pin(cache)
    new = old.commit(patch={0: {"a": 2}}, delete=[1])
    assert new.found(pin(cache), A_IS_ONE) == []
    assert old.found(pinned, A_IS_ONE) == [0, 1]
    assert new.found(pin(cache), A_IS_ONE) == []


def test_first_uses_share_one_load_which_blocks_no_other_field():
    cache, source = ColumnCache(), Payloads().commit([{"a": 1, "b": 1}])
    loading, release = threading.Event(), threading.Event()
    slow = Interrupted(**vars(source), before=lambda: (loading.set(), release.wait()))
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(slow.found, pin(cache), A_IS_ONE) for _ in range(4)]
        try:
            assert loading.wait(60)
            assert pool.submit(source.found, pin(cache), Exists(("b",))).result(60) == [0]
        finally:
            release.set()
    assert [call.result() for call in calls] == [[0]] * 4
    assert source.reads == [None, None]


def test_threads_see_exactly_their_commits_while_overlays_merge():
    cache, writing = ColumnCache(), threading.Lock()
    history = [Payloads().commit([{"a": 0}] * 500)]

    def write_and_read(slot):
        pinned = pin(cache)
        with writing:
            source = history[-1].commit(patch={slot: {"a": slot + 1}})
            history.append(source)
        expected = [slot for slot, (_, payload) in source.rows.items() if payload["a"]]
        assert source.found(pinned, Range(("a",), Bounds(gt=0))) == expected

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, range(500)))


def test_a_load_outlives_a_cancelled_call():
    cache, source = ColumnCache(), Payloads().commit([{"a": 1}])
    wanted = [True]
    expiring = Interrupted(**vars(source), before=lambda: (wanted.clear(), checkpoint()))
    with only_while(lambda: bool(wanted)):
        expiring.found(pin(cache), A_IS_ONE)
        with pytest.raises(CancelledError):
            source.found(pin(cache), A_IS_ONE)
    assert source.found(pin(cache), A_IS_ONE) == [0]
    assert source.reads == [None]


def test_a_failed_load_is_tried_again():
    cache, source = ColumnCache(), Payloads().commit([{"a": 1}])
    with pytest.raises(ZeroDivisionError):
        Interrupted(**vars(source), before=lambda: 1 / 0).found(pin(cache), A_IS_ONE)
    assert source.found(pin(cache), A_IS_ONE) == [0]


def test_the_least_recently_used_column_is_dropped_past_the_budget():
    source = Payloads().commit([dict.fromkeys("abc", row) for row in range(100)])
    one = ColumnCache()
    source.found(pin(one), A_IS_ONE)
    cache = ColumnCache(budget=2 * bytes_in(one))
    loads = []
    for name in "abacab":
        source.reads.clear()
        assert source.found(pin(cache), In((name,), (1,))) == [1]
        assert bytes_in(cache) <= 2 * bytes_in(one)
        loads.append(len(source.reads))
    assert loads == [1, 1, 0, 1, 0, 1]


def test_unknown_fields_neither_grow_the_cache_nor_push_out_real_ones():
    cache, source = ColumnCache(), Payloads().commit([{"a": 1}] * 10)
    source.found(pin(cache), A_IS_ONE)
    sizes = []
    for number in range(2000):
        assert source.found(pin(cache), Exists((f"unknown{number}",))) == []
        sizes.append(bytes_in(cache))
    assert sizes[-1] == sizes[100]
    source.reads.clear()
    assert len(source.found(pin(cache), A_IS_ONE)) == 10
    assert source.reads == []
