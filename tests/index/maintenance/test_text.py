"""The saved text index: what it spares a new process, and that it is only ever derived data."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.filters.paths import texts_at
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.maintenance.text import saved_anew
from nearfold.index.query.search import search
from nearfold.index.values.options import IDS_ONLY, SearchOptions
from tests.index.stores import DIM, SETTINGS, files, flip, joined, maintain, names
from tests.reference_text import assert_best, bm25, zipf_texts

TEXTS = zipf_texts(600)


@pytest.fixture
def notes(database):
    collection = database.create("notes", replace(SETTINGS, text_fields=("text",)))
    payloads = [json.dumps({"text": text, "title": "about w7"}) for text in TEXTS]
    collection.upsert(names(0, 600), np.random.default_rng(0).normal(size=(600, DIM)), payloads)
    maintain(collection)
    return collection


def texts_read_by_a_new_process(database, fields=("text",)):
    """Searches as one, checks its hits, and returns how many items it had to index."""
    with (
        joined(database.folder.path) as other,
        patch("nearfold.index.filters.specs.texts_at", wraps=texts_at) as read,
    ):
        notes = other.collection("notes")
        hits = search(notes, None, SearchOptions(), IDS_ONLY, ["w7 w30"])
        items, _ = notes.scroll(None, replace(IDS_ONLY, payloads=True), 1000, "")
    strings = ([json.loads(payload)[field] for field in fields] for payload in items.payloads)
    expected = bm25("w7 w30", dict(zip(items.ids, strings, strict=True)))
    assert_best(hits.items.ids, -hits.scores, expected, 10)
    return read.call_count


def test_a_new_process_indexes_only_what_is_newer_than_the_file(database, notes):
    assert texts_read_by_a_new_process(database) == 0
    notes.patch(["3"], ['{"text": "w7 w30"}'])
    notes.update_vectors(["4"], np.ones((1, DIM)))
    notes.delete(names(10, 20))
    assert texts_read_by_a_new_process(database) == 2


def test_a_compaction_saves_it_under_the_new_slots_with_writes_made_meanwhile(database, notes):
    def saving_between_writes(*arguments):
        notes.update_vectors(["1"], np.ones((1, DIM)))
        notes.delete(names(3, 20, 2))
        saved = saved_anew(*arguments)
        notes.patch(["101"], ['{"text": "w30 w7"}'])
        notes.delete(names(21, 40, 2))
        return saved

    notes.delete(names(0, 600, 2))
    with patch("nearfold.index.maintenance.tasks.saved_anew", saving_between_writes):
        maintain(notes)
    assert notes.store.view().state.epoch == 1
    assert len(files(notes.store.folder, "text-*")) == 1
    assert texts_read_by_a_new_process(database) == 1


@pytest.mark.parametrize("damage", [lambda path: flip(path, 900), lambda path: path.unlink()])
def test_a_damaged_file_changes_no_answer_and_is_written_again(database, notes, damage):
    damage(*notes.store.folder.glob("text-*"))
    assert texts_read_by_a_new_process(database) == 600
    maintain(notes)
    assert texts_read_by_a_new_process(database) == 0


def test_new_text_fields_count_at_once_and_are_saved_later(database, notes):
    notes.configure({"text_fields": ("title", "text")})
    assert texts_read_by_a_new_process(database, ("title", "text")) == 600
    maintain(notes)
    assert texts_read_by_a_new_process(database, ("title", "text")) == 0
    notes.configure({"text_fields": ()})
    maintain(notes)
    assert not files(notes.store.folder, "text-*")
    assert not Maintenance(notes.store).tend()


def test_a_file_of_another_analyzer_is_not_used(database, notes):
    with patch("nearfold.index.storage.text_file.VERSION", "another"):
        assert texts_read_by_a_new_process(database) == 600
