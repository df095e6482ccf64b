"""What `compact` leaves in a collection's files, and that it and a build end under load."""

import json
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.errors import NotReadyError
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.storage.disk.reserve import DiskReserve
from nearfold.index.text.analysis import analyzer, terms_of
from nearfold.index.values.options import Include
from tests.index.stores import DIM, SETTINGS, maintained, sharded

COUNT = 900


def filled(database, shards):
    """A collection, its stores, and each item's traces: its id, word, term and vector."""
    settings = replace(SETTINGS, text_fields=("text",))
    collection = (
        sharded(database, settings, shards) if shards > 1 else database.create("c", settings)
    )
    parts = database.collections()
    parts.sort(key=lambda part: part.name)
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((COUNT, DIM), np.float32)
    ids, words = ([f"{kind}{row:04}x" for row in range(COUNT)] for kind in ("id", "secret"))
    payloads = [json.dumps({"text": f"the {w}", "pad": "p" * rng.integers(6000)}) for w in words]
    for rows in np.array_split(rng.permutation(COUNT), 9):
        collection.upsert([ids[r] for r in rows], vectors[rows], [payloads[r] for r in rows])
    terms = [terms_of(analyzer("english").tokens(word))[0].tobytes() for word in words]
    columns = map(str.encode, ids), map(str.encode, words), terms, map(bytes, vectors)
    return collection, parts, ids, [*zip(*columns, strict=True)]


def stored_bytes(parts):
    return b"".join(path.read_bytes() for part in parts for path in part.store.folder.iterdir())


@pytest.mark.parametrize("shards", [1, 2])
def test_no_file_holds_what_was_deleted_replaced_or_patched_away(database, shards):
    collection, parts, ids, traces = filled(database, shards)
    with maintained(parts):
        collection.build()
        collection.delete(ids[:30])
        collection.patch(ids[30:60], ['{"text": "gone"}'] * 30)
        collection.update_vectors(ids[60:90], np.ones((30, DIM)))
        gone = [trace for item in traces[:30] for trace in item]
        gone += [trace for item in traces[30:60] for trace in item[1:3]]
        gone += [item[3] for item in traces[60:90]]
        before = stored_bytes(parts)
        collection.compact()
    after = stored_bytes(parts)
    assert all(any(item[kind] in before for item in traces[:30]) for kind in range(4))
    assert not [trace for trace in gone if trace in after]
    assert all(trace in after for trace in traces[-1])
    assert (collection.count(), collection.info().deleted) == (COUNT - 30, 0)


def test_shards_forget_a_projection_that_was_fitted_to_deleted_items(database):
    collection, parts, ids, _ = filled(database, 2)
    with maintained(parts):
        collection.build()
        assert parts[1].store.view().state.given_projection
        collection.delete([ids[at] for at in collection.shards.holding(ids)[0]])
        collection.compact()
    with parts[1].read() as reader:
        assert not reader.transaction.part("projection")
    assert not parts[1].has_index()


def test_a_long_read_keeps_its_items_and_does_not_hold_it_up(database):
    collection, parts, ids, traces = filled(database, 1)
    with collection.read() as reader, maintained(parts):
        assert reader.count(None) == COUNT
        collection.delete(ids[:1])
        collection.compact()
        assert traces[0][1] not in stored_bytes(parts)
        assert "secret0000x" in reader.get(ids[:1], Include()).payloads[0]


def test_it_fails_while_an_outside_tool_sees_the_deleted_items_and_then_succeeds(database):
    collection, parts, ids, traces = filled(database, 1)
    with (
        collection.store.sqlite.connection() as outsider,
        patch("nearfold.index.storage.disk.sqlite._PURGE_WAIT_SECONDS", 0),
    ):
        assert outsider.execute("BEGIN; SELECT count(*) FROM items").get == COUNT
        collection.delete(ids[:1])
        build = collection.ask_for_build(purge=True)
        Maintenance(collection.store).tend()
        with pytest.raises(NotReadyError, match="a reader still needs its deleted items"):
            collection.has_built(build)
    with maintained(parts):
        collection.compact()
    assert traces[0][1] not in stored_bytes(parts)


def test_it_does_not_start_to_rewrite_a_database_that_the_disk_has_no_room_for(database):
    collection, *_ = filled(database, 1)
    build = collection.ask_for_build(purge=True)
    with patch.object(DiskReserve, "free_bytes", return_value=1 << 20):
        Maintenance(collection.store).tend()
    with pytest.raises(NotReadyError, match=r"compacting needs \d{7} bytes of free disk"):
        collection.has_built(build)


def test_a_build_is_answered_though_patches_keep_the_text_index_due(database):
    collection, parts, ids, _ = filled(database, 1)
    with maintained(parts):
        collection.build()
    build, maintenance = collection.ask_for_build(), Maintenance(collection.store)
    collection.patch(ids, ['{"text": "new"}'] * COUNT)
    assert maintenance.tend()
    assert collection.has_built(build)
