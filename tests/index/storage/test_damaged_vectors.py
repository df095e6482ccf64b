"""A damaged vector is never served or measured on. Its item is named, and a write repairs it."""

import hashlib
import itertools
import random
import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.candidates.training.build import build
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DamagedError
from nearfold.index.feedback import Method
from nearfold.index.kernels.metric import Metric
from nearfold.index.limits import MAX_DIM
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search, search_from
from nearfold.index.sessions.map import map_session
from nearfold.index.storage import damage
from nearfold.index.storage.compaction import Compaction
from nearfold.index.storage.damage import Scrubber, damage_report, sound_rows
from nearfold.index.storage.integrity import KEYS, checksums_of
from nearfold.index.values.options import EXACT, IDS_ONLY, Include, SearchOptions
from tests.index.stores import (
    DIM,
    SETTINGS,
    add,
    filled,
    flip,
    items,
    joined,
    maintain,
    names,
    nearest,
    started,
    where,
)

NAMED = r'collection "photos" is damaged: vectors-\d\.f32 fails its checksum; .* items: "5"$'


def position_of(collection, item):
    with collection.store.read() as transaction:
        (slot,) = transaction.find([item])
    return transaction.view.rows.integrity.file.path, 4 * collection.settings.dim * int(slot)


def nudge(collection, item="5"):
    """Flips one of the lowest bits, so the item is as near to everything as it was."""
    flip(*position_of(collection, item))


def overwrite(collection, item="5", value=np.nan):
    path, position = position_of(collection, item)
    with path.open("r+b") as file:
        file.seek(position)
        file.write(np.float32(value).tobytes())


def report(collection):
    """The damaged items that another process would name."""
    with joined(collection.store.folder.parents[1]) as other:
        return damage_report(other.collection("photos").store.view().rows).partition("items: ")[2]


def scrub(collection):
    Scrubber().step(collection.store.view())


def test_the_checksum_is_the_documented_sum():
    stream = hashlib.shake_128(b"nearfold").digest(4 * MAX_DIM)
    keys = [int.from_bytes(stream[at : at + 4], "little") | 1 for at in range(0, len(stream), 4)]
    words = np.random.default_rng(0).integers(2**32, size=(2, MAX_DIM), dtype=np.uint32)
    sums = [sum(map(int.__mul__, row, keys)) % 2**64 for row in words.tolist()]
    assert checksums_of(words.view(np.float32)).tolist() == sums
    assert len(set(KEYS.tolist())) == MAX_DIM


def test_any_one_or_two_flipped_bits_change_the_checksum():
    bits = np.unpackbits(np.array([0, -1.5, 3e38, 1e-9], np.float32).view(np.uint8))
    flips = np.eye(len(bits) + 1, len(bits), dtype=np.uint8)  # The last row flips none.
    changed = np.array([bits ^ one ^ two for one, two in itertools.combinations(flips, 2)])
    sums = checksums_of(np.packbits(np.vstack([bits, changed]), axis=1).view(np.float32))
    assert sums[0] not in sums[1:]


class Calls:
    """Calls that would all return item 5, its vector, or something measured on it."""

    def __init__(self, database):
        self.sessions, self.photos = database.sessions, database.create("photos", SETTINGS)
        vectors = add(self.photos, 0, 300)
        self.near = vectors[5] + 0.01
        self.session = self.start(Mark(vector=self.near)).id

    def start(self, example):
        options = {"method": Method(), "options": SearchOptions(), "include": IDS_ONLY}
        return self.sessions.start(self.photos, [example], **options)

    def search(self, include=IDS_ONLY, queries=1, **options):
        return search(self.photos, [self.near] * queries, SearchOptions(**options), include)

    def search_from(self, example, *marks):
        return search_from(self.photos, example, marks, Method(), SearchOptions(), IDS_ONLY)

    def map(self):
        with self.sessions.open(self.session) as (_, state):
            return map_session(state)


CALLS = {
    "get": lambda it: it.photos.get(["4", "5"], Include(vectors=True)),
    "scroll": lambda it: items(it.photos),
    "ids only": lambda it: it.search(),
    "payloads": lambda it: it.search(Include()),
    "batch": lambda it: it.search(queries=20),
    "exact": lambda it: it.search(target_recall=EXACT),
    "filtered": lambda it: it.search(where=where({"n": {"$lt": 200}})),
    "grouped": lambda it: it.search(group_by=("n",)),
    "varied": lambda it: it.search(diversity=0.5),
    "like": lambda it: it.search_from(Mark("5")),
    "mark": lambda it: it.search_from(Mark("0"), Mark("5", None, False)),
    "first page": lambda it: it.start(Mark(vector=it.near)),
    "kept page": lambda it: it.sessions.get(it.session),
    "feedback": lambda it: it.sessions.feedback(it.session, [Mark(vector=it.near * 1.01)]),
    "session scroll": lambda it: list(it.sessions.scroll(it.session, 0.99, IDS_ONLY)),
    "map": Calls.map,
    "snapshot": lambda it: next(write_snapshot(it.photos)),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_that_meets_damage_names_the_item_to_every_process(database, call):
    calls = Calls(database)
    call(calls)
    nudge(calls.photos)
    with pytest.raises(DamagedError, match=NAMED):
        call(calls)
    assert report(calls.photos) == '"5"'


def test_a_hit_from_the_index_is_checked(database):
    photos = database.create("photos", replace(SETTINGS, dim=64))
    vectors = add(photos, 0, 300)
    maintain(photos)
    nudge(photos)
    with (
        patch("nearfold.index.candidates.searcher.affordable_entries", return_value=np.inf),
        patch("nearfold.index.candidates.searcher.exact", side_effect=AssertionError),
        pytest.raises(DamagedError, match=NAMED),
    ):
        search(photos, vectors[5:6], SearchOptions(k=1, target_recall=0.5), IDS_ONLY)


@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_an_exact_search_fails_for_a_true_hit_that_damage_has_moved_away(database, value):
    calls = Calls(database)
    overwrite(calls.photos, value=value)
    with pytest.raises(DamagedError, match=NAMED):
        calls.search(Include(), target_recall=EXACT)
    assert len(calls.search(Include(), target_recall=EXACT, exclude=("5",)).items.ids) == 10


def test_a_search_that_a_nan_leaves_short_names_the_item(database):
    photos = filled(database, 8)
    overwrite(photos)
    with pytest.raises(DamagedError, match=NAMED):
        search(photos, np.ones((1, DIM)), SearchOptions(), IDS_ONLY)


@pytest.mark.parametrize("metric", Metric)
def test_searches_pass_over_known_damage_only_within_their_target(database, metric):
    photos = database.create("photos", replace(SETTINGS, metric=metric))
    vectors = add(photos, 0, 300)
    expected = [item for item in nearest(photos, vectors[5], k=11) if item != "5"][:10]
    overwrite(photos)
    scrub(photos)
    assert nearest(photos, vectors[5]) == expected
    page = search_from(photos, Mark("0"), [Mark("1")], Method(), SearchOptions(), Include())
    assert np.isfinite(page.relevance).all()
    for options in {"target_recall": 0.999}, {"where": where({"n": {"$lt": 50}})}:
        with pytest.raises(DamagedError, match=NAMED):
            nearest(photos, vectors[5], **options)
    assert len(nearest(photos, vectors[5], where=where({"n": 4}), target_recall=EXACT)) == 1


def test_a_damaged_item_is_still_counted_and_has_its_payload(database):
    photos = filled(database, 10)
    overwrite(photos)
    scrub(photos)
    assert photos.count() == 10
    assert photos.get(["5"], Include()).payloads == ['{"n": 5}']
    assert photos.scroll(None, Include(), 100, "")[0].ids == names(0, 10)


@pytest.mark.parametrize(
    "repair",
    [
        lambda photos: add(photos, 5, 6),
        lambda photos: photos.delete(["5"]),
        lambda photos: photos.delete(where=where({"n": 5})),
        lambda photos: (nudge(photos), scrub(photos)),  # The bit is put back.
    ],
)
def test_damage_outlasts_a_restart_and_a_write_repairs_it(tmp_path, repair):
    with started(tmp_path) as database:
        photos = filled(database, 10)
        others = items(photos, {"n": {"$ne": 5}})
        nudge(photos)
        scrub(photos)
    with started(tmp_path) as database:
        photos = database.collection("photos")
        assert report(photos) == '"5"'
        repair(photos)
        assert report(photos) == ""
        assert items(database.restore("copy", write_snapshot(photos))).items() >= others.items()


@pytest.mark.parametrize("known", [False, True])
def test_a_compaction_carries_damage_over_as_damage(database, known):
    photos = filled(database, 20)
    for item in "1", "5":
        nudge(photos, item)
    if known:
        scrub(photos)
    photos.delete(["0", "1", "2", *names(10, 20)])
    compaction = Compaction.of(photos.store, photos.store.view())
    with pytest.raises(DamagedError, match=NAMED):
        sound_rows(compaction.rows())
    add(photos, 30, 32)
    nudge(photos, "31")
    with photos.store.write() as commit:
        compaction.publish(commit, photos.store.view())
    assert report(photos) == '"5"'
    scrub(photos)
    assert report(photos) == '"5", "31"'
    photos.delete(["5", "31"])
    assert list(items(photos)) == ["3", "30", "4", "6", "7", "8", "9"]


def test_a_build_leaves_out_what_is_damaged(database):
    photos = filled(database, 300)
    for item, value in ("5", np.nan), ("6", np.inf), ("7", np.nan):
        overwrite(photos, item, value)
    photos.delete(["7"])
    rows = sound_rows(photos.store.view().rows)
    assert rows.ids.take(rows.live.slots) == [*names(0, 5), *names(8, 300)]
    assert report(photos) == '"5", "6"'
    generation = build(rows, photos.settings, np.empty((0, DIM), np.float32), lambda _: None)
    assert np.isfinite(generation.transform.projection.transform(rows.vectors[:5])).all()


def test_a_search_for_ids_alone_follows_the_same_rules(database):
    calls = Calls(database)
    overwrite(calls.photos)
    with pytest.raises(DamagedError, match=NAMED):
        calls.search(target_recall=EXACT)
    overwrite(calls.photos, value=calls.near[0])
    assert "5" not in calls.search().items.ids


def test_a_nan_that_no_check_has_found_displaces_no_hit_of_a_batch(database):
    photos = database.create("photos", SETTINGS)
    vectors = add(photos, 0, 300)
    expected = search(photos, vectors, SearchOptions(exclude=("150",)), IDS_ONLY).items.ids
    overwrite(photos, "150")
    assert search(photos, vectors, SearchOptions(), IDS_ONLY).items.ids == expected


def test_maintenance_scrubs_and_info_names_the_item_until_it_is_repaired(database):
    photos = filled(database, 10)
    nudge(photos)
    Maintenance(photos.store).tend()
    assert re.match(NAMED, photos.info().activity.error)
    add(photos, 5, 6)
    assert not photos.info().activity.error


@pytest.mark.parametrize("projection", ["linear", "free"])
@pytest.mark.parametrize("task", ["build", "fold", "compaction"])
def test_maintenance_checks_what_it_fits_to(database, task, projection):
    photos = filled(database, 600, settings=replace(SETTINGS, projection=projection))
    if task == "fold":
        maintain(photos)
        add(photos, 600, 1100)
    if task == "compaction":
        photos.delete(names(300, 600))
    overwrite(photos)
    photos.ask_for_build()
    with patch.object(Scrubber, "step"):
        assert Maintenance(photos.store).tend()
    photos.generation.refresh()
    info = photos.info()
    assert (info.activity.task, info.unindexed, info.deleted) == ("", 0, 0)
    assert re.match(NAMED, info.activity.error)


def test_scrubbing_covers_every_row_in_bounded_steps_and_rests(database, monkeypatch):
    monkeypatch.setattr(damage, "_SCRUB_BYTES", 10 * 4 * DIM)
    monkeypatch.setattr(damage, "randrange", lambda *_: 0)
    photos, steps, found = filled(database, 25), Scrubber(), []
    for item in "9", "10", "24":
        nudge(photos, item)
    with patch.object(damage, "time") as clock:
        for clock.monotonic.return_value in (0, 0.5, 1, 2, 3, 20):
            steps.step(photos.store.view())
            found.append(report(photos).count('"') // 2)
            if clock.monotonic() == 2:
                nudge(photos, "0")
    assert found == [1, 1, 2, 3, 3, 4]


def test_scrubbers_that_each_take_one_step_cover_every_row_too(database, monkeypatch, caplog):
    monkeypatch.setattr(damage, "_SCRUB_BYTES", 10 * 4 * DIM)
    monkeypatch.setattr(damage, "randrange", random.Random(0).randrange)
    photos = filled(database, 25)
    for item in "9", "10", "24":
        nudge(photos, item)
    for _ in range(20):
        scrub(photos)
    assert report(photos) == '"9", "10", "24"'
    assert caplog.text.count("fails its checksum") == 3


def test_wide_damage_is_named_in_part(database):
    photos = filled(database, 600)
    path, _ = position_of(photos, "0")
    with path.open("r+b") as file:
        file.write(bytes(600 * 4 * DIM))
    with pytest.raises(DamagedError, match=r'"0", "1", "2", "3", "4" and 595 more$'):
        items(photos)
    assert report(photos).endswith('"498", "499" and 100 more')
