"""No reader keeps a log from being emptied, and each still sees its one commit."""

import json
import random
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DiskError
from nearfold.index.feedback import Method
from nearfold.index.query.marks import Mark
from nearfold.index.storage import writes
from nearfold.index.storage.disk import wal
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Items
from nearfold.index.values.writes import Patch
from tests.index.stores import DIM, SETTINGS, add, filled, items, joined, maintain, names, where

LONG_LOG = 256 << 10


@pytest.fixture
def short_logs(monkeypatch):
    """The limits on a log scaled down, and a writer's wait scaled up for a busy machine."""
    monkeypatch.setattr(wal, "USUAL_BYTES", LONG_LOG // 4)
    monkeypatch.setattr(wal, "_LONG_BYTES", LONG_LOG)
    monkeypatch.setattr(wal, "_READER_WAIT_SECONDS", 20)


def patch_heavily(collection, after_each=lambda: None):
    """Writes some megabytes of log from another process, and returns the largest size seen."""
    peak = 0
    with joined(collection.store.folder.parents[1]) as other:
        for number in range(80):
            text = json.dumps({"n": None, "text": str(number) * 500})
            other.collection("photos").patch(names(number % 5, 100, 5), [text] * 20)
            peak = max(peak, collection.store.sqlite.log.size())
            after_each()
    return peak


def test_a_paused_snapshot_keeps_its_commit_but_not_the_log(database, short_logs, monkeypatch):
    monkeypatch.setattr("nearfold.index.collection.local_reader._STEP_BYTES", 1000)
    photos = filled(database, 100)
    before, stream = items(photos), write_snapshot(photos)
    first = next(stream)
    assert patch_heavily(photos) < 2 * LONG_LOG
    assert items(database.restore("copy", [first, *stream])) == before


def test_a_paused_session_scroll_keeps_its_commit_but_not_the_log(database, short_logs):
    photos = filled(database, 100)
    options = {"method": Method(), "options": SearchOptions(where=where({"n": {"$lt": 50}}))}
    session = database.sessions.start(photos, [Mark("0")], include=Include(), **options)
    stream = database.sessions.scroll(session.id, 0, Include())
    first = next(stream)
    assert patch_heavily(photos) < 2 * LONG_LOG
    found = Items.joined([hits.items for hits in (first, *stream)])
    assert found.ids == names(0, 50)
    assert list(map(json.loads, found.payloads)) == [{"n": n} for n in range(50)]


def test_reads_that_always_overlap_do_not_keep_the_log(database, short_logs):
    photos, reads = filled(database, 100), [ExitStack(), ExitStack()]

    def replace_the_older():
        reads.append(ExitStack())
        reads[-1].enter_context(photos.store.read())
        reads.pop(0).close()

    assert patch_heavily(photos, replace_the_older) < 2 * LONG_LOG
    for read in reads:
        read.close()


def test_nor_do_overlapping_reads_of_sessions(database, short_logs):
    """Each read ends only when a writer sleeps to wait for it, or once the next has begun."""
    store, reads, peak = database.folder.sessions, [ExitStack()], 0
    options = {"method": Method(), "options": SearchOptions(), "include": Include()}
    session = database.sessions.start(filled(database, 5), [Mark("0")], **options)

    def replace_the_older(*_):
        reads.append(ExitStack())
        reads[-1].enter_context(store.connection()).execute("BEGIN; SELECT * FROM total").fetchall()
        reads.pop(0).close()

    with patch.object(wal, "time", wraps=wal.time) as clock:
        clock.sleep = replace_the_older
        for _ in range(150):
            database.sessions.get(session.id)
            replace_the_older()
            peak = max(peak, store.log.size())
    reads[0].close()
    assert LONG_LOG / 2 < peak < 2 * LONG_LOG


def test_a_reader_that_never_lets_go_holds_up_few_writes(database, short_logs, monkeypatch, caplog):
    monkeypatch.setattr(wal, "_READER_WAIT_SECONDS", 0.01)
    photos = filled(database, 100)
    with photos.store.sqlite.connection() as stopped:
        stopped.execute("BEGIN; SELECT * FROM state").fetchall()
        assert patch_heavily(photos) > 4 * LONG_LOG
    assert 1 <= caplog.text.count('a reader keeps the log of collection "photos"') <= 6


def test_writes_are_refused_while_a_stuck_reader_keeps_the_log_full(
    database, short_logs, monkeypatch
):
    monkeypatch.setattr(wal, "_FULL_BYTES", 2 * LONG_LOG)
    for wait in "_READER_WAIT_SECONDS", "_FULL_WAIT_SECONDS", "BRIEF_WAIT_SECONDS":
        monkeypatch.setattr(wal, wait, 0)
    photos, other = filled(database, 100), filled(database, 1, "other")
    log, complaint = photos.store.sqlite.log, 'a reader keeps the log of collection "photos"'
    with photos.store.sqlite.connection() as stopped:
        stopped.execute("BEGIN; SELECT * FROM state").fetchall()
        with pytest.raises(DiskError, match=complaint):
            patch_heavily(photos)
        before, size = items(photos), log.size()
        for write in lambda: add(photos, 100, 101), lambda: photos.delete(["1"]):
            with pytest.raises(DiskError, match=complaint):
                write()
        assert items(photos) == before
        assert 2 * LONG_LOG < size == log.size() < 3 * LONG_LOG
        add(other, 1, 2)
    add(photos, 100, 101)
    assert photos.count() == 101
    assert log.size() < LONG_LOG


def test_a_full_log_refuses_no_write_while_its_readers_can_be_renewed(database, monkeypatch):
    monkeypatch.setattr(wal.WriteAheadLog, "wants_renewals", lambda _: True)
    monkeypatch.setattr(wal, "_FULL_BYTES", LONG_LOG)
    photos = filled(database, 100)
    with photos.store.read():
        assert patch_heavily(photos) < 2 * LONG_LOG


def test_the_check_of_a_long_patch_does_not_keep_the_log(database, short_logs, monkeypatch):
    photos, peaks = filled(database, 100), []

    def meanwhile():
        if not peaks:
            peaks.append(0)
            peaks.append(patch_heavily(photos))

    monkeypatch.setattr("nearfold.index.storage.patching.checkpoint", meanwhile)
    writes.check(photos.store, Patch(names(0, 100), ['{"a": 1}'] * 100))
    assert 0 < peaks[1] < 2 * LONG_LOG


@pytest.mark.parametrize("seed", range(6))
def test_a_renewed_transaction_answers_as_of_its_commit(database, monkeypatch, seed):
    monkeypatch.setattr(wal.WriteAheadLog, "wants_renewals", lambda _: True)
    monkeypatch.setattr("nearfold.index.storage.transaction._BYTES_PER_COPY", 500)
    rng, photos, held = random.Random(seed), database.create("photos", SETTINGS), {}
    ids = [*names(0, 150), "a\0b", "a\0c", 'q"\\', "é", "\N{CAT}", "\uffff", "1.0", "[1]"]

    def write():
        some, stamp = rng.sample(ids, 30), rng.randrange(3)
        kind = rng.choice(["upsert", "upsert", "patch", "patch", "delete", "compact"])
        if kind == "upsert":
            payloads = [{"stamp": stamp, "of": item} for item in some]
            photos.upsert(some, np.ones((30, DIM)), list(map(json.dumps, payloads)))
            held.update(zip(some, payloads, strict=True))
        elif kind == "patch":
            some = [item for item in some if item in held]
            photos.patch(some, [json.dumps({"stamp": stamp})] * len(some))
            held.update({item: held[item] | {"stamp": stamp} for item in some})
        else:
            photos.delete(some)
            for item in some:
                held.pop(item, None)
            if kind == "compact":
                maintain(photos)

    add(photos, 0, 150)
    held = {str(n): {"n": n} for n in range(150)}
    photos.count(where({"stamp": 0}))  # A read must catch this column up, patches and all.
    photos.patch(names(0, 150, 2), ['{"stamp": 0}'] * 75)
    held.update({str(n): {"n": n, "stamp": 0} for n in range(0, 150, 2)})
    for _ in range(3):
        with photos.store.read() as transaction:
            then = dict(sorted(held.items()))
            for _ in range(8):
                write()
                if rng.random() < 0.6:
                    transaction.renew()
            transaction.renew()
            assert transaction._position[0] == photos.store.view().seq
            slots, take = transaction.find(ids), transaction.rows.ids.take
            assert take(slots[slots >= 0]) == [item for item in ids if item in then]
            slots = transaction.after("", transaction.rows.live, 1000)
            payloads = transaction.payloads_of(slots)
            assert list(zip(take(slots), map(json.loads, payloads), strict=True)) == [*then.items()]
            assert list(transaction.payload_sizes(slots)) == [
                len(text.encode()) for text in payloads
            ]
            for field, value in ("stamp", 0), ("of", "a\0b"), ("n", 77):
                matching = transaction.matching(where({field: value}))
                expected = [item for item in then if item > "2" and then[item].get(field) == value]
                assert take(transaction.after("2", matching, 20)) == expected[:20]


def test_a_transaction_that_is_closed_within_its_renewal_gives_its_connection_back(
    database, monkeypatch
):
    """The cycle collector can end an abandoned stream on any thread, at any point."""
    photos = filled(database, 5)
    with closing(ExitStack()) as abandoned:
        transaction = abandoned.enter_context(photos.store.read())
        photos.delete(["1"])
        monkeypatch.setattr(transaction, "_changed", lambda *_: abandoned.close() or np.arange(5))
        monkeypatch.setattr(wal.WriteAheadLog, "wants_renewals", lambda _: True)
        transaction.renew()
    photos.store.sqlite.empty_log()
    assert photos.store.sqlite.log.size() == 0


@pytest.mark.parametrize("compacts", [False, True])
def test_a_costly_renewal_waits_until_the_read_has_proved_long(database, monkeypatch, compacts):
    photos, clock = filled(database, 100), SimpleNamespace(monotonic=lambda: 0, sleep=time.sleep)
    monkeypatch.setattr("nearfold.index.storage.transaction.time", clock)
    with photos.store.read() as transaction:
        photos.delete(names(0, 50))
        if compacts:
            maintain(photos)
        monkeypatch.setattr(wal.WriteAheadLog, "wants_renewals", lambda _: True)
        transaction.renew()
        assert transaction._position[0] == transaction.seq
        clock.monotonic = lambda: 1
        transaction.renew()
        assert transaction._position[0] == photos.store.view().seq
        assert json.loads(transaction.payloads_of(np.array([7]))[0]) == {"n": 7}
