"""Writes whose caller may have left without the process knowing yet."""

import contextvars
import fcntl
from types import SimpleNamespace

import pytest

from nearfold.index.cancellation import cancellation_lag, only_while
from nearfold.index.errors import CancelledError
from nearfold.index.storage.disk import sqlite
from nearfold.index.storage.disk.files import locked
from tests.index.stores import filled


@pytest.mark.parametrize("leaves", [False, True])
def test_a_write_waits_for_news_of_its_caller_without_the_lock(database, monkeypatch, leaves):
    photos, pauses = filled(database, 3), []

    def sleep(_):
        with locked(photos.store.sqlite.marker_path, fcntl.LOCK_EX | fcntl.LOCK_NB) as lock:
            pauses.append(lock is not None)
        if len(pauses) == 1:  # Another write overtakes it, so it must wait once more.
            contextvars.Context().run(photos.delete, ["1"])

    def write():
        cancellation_lag.set(lambda: 0.03)  # The process never stops stalling.
        with only_while(lambda: not (leaves and len(pauses) == 2)):
            photos.delete(["0"])

    monkeypatch.setattr(sqlite, "time", SimpleNamespace(sleep=sleep))
    if leaves:
        with pytest.raises(CancelledError):
            contextvars.Context().run(write)
    else:
        contextvars.Context().run(write)
    assert (pauses, photos.count(None)) == ([True, True], 1 + leaves)


def test_a_creation_that_is_given_up_at_the_last_moment_leaves_no_files(database):
    settings = filled(database, 3).settings
    before = set(database.folder.collections.iterdir())

    def is_wanted():
        return set(database.folder.collections.iterdir()) == before

    with only_while(is_wanted), pytest.raises(CancelledError):
        database.create("late", settings)
    assert set(database.folder.collections.iterdir()) == before
