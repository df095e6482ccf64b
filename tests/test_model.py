"""Random histories of one collection, played on the engine and on a dictionary of arrays."""

import json
import operator
import os
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from nearfold.index.candidates.ivf import IvfIndex
from nearfold.index.candidates.params import affordable_entries
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import AlreadyExistsError, InvalidInputError, NotFoundError
from nearfold.index.filters import parse_path
from nearfold.index.filters.ordering import Order
from nearfold.index.kernels.metric import Metric
from nearfold.index.query.facets import facets, fields
from nearfold.index.query.search import search
from nearfold.index.values.options import EXACT, Include, SearchOptions
from nearfold.index.values.settings import Settings
from nearfold.index.values.writes import Existing
from tests.index.stores import items, maintained, sharded, started, where
from tests.reference import clustered, distances, floor_for
from tests.reference_filter import matches, values_at
from tests.reference_text import assert_best, bm25, zipf_texts

HISTORIES = int(os.environ.get("HISTORIES", 3))
"""For each kind of data. Set it higher for a longer hunt."""


def constant_columns(vectors):
    vectors[:, ::2] = 3
    return vectors


DATA = {
    "plain": (12, lambda vectors: vectors),
    "all equal": (12, np.ones_like),
    "few distinct": (3, lambda vectors: np.sign(vectors) + 2),
    "constant columns": (12, constant_columns),
    "dimension 1": (1, lambda vectors: vectors),
    "huge": (12, lambda vectors: vectors * 1e37),
    "tiny": (12, lambda vectors: vectors * 1e-37),
    "huge and tiny": (
        12,
        lambda vectors: vectors * np.float32(10) ** (vectors[:, :1] * 99 % 60 - 30),
    ),
    "far from the origin": (12, lambda vectors: vectors + 1e5),
}

TEXTS = zipf_texts(1200, vocabulary=40, longest=5)
AWKWARD_IDS = ["\0", "a\0b", "a", "\x1e", "\xff", "é", "e\u0301", "\uffff", "😀", '"', "\\", "007"]
some_ids = st.lists(
    st.sampled_from(AWKWARD_IDS) | st.text(min_size=1, max_size=6) | st.integers(0, 900).map(str),
    min_size=1,
    max_size=8,
)
scalars = st.sampled_from([None, True, 0, 1, 2.5, 2**63 - 1, "red", "é\0", "2024-03-01"])
values = scalars | st.lists(scalars, max_size=2) | st.fixed_dictionaries({"é": scalars})
words = st.lists(st.sampled_from(["w0", "w1", "w2", "w9"]), min_size=1, max_size=3).map(" ".join)
payloads = st.builds(
    operator.or_,
    st.dictionaries(st.sampled_from(["n", "tag", "box", "k\0a", "k\0b"]), values),
    st.dictionaries(st.sampled_from(["text", "title"]), st.none() | words | st.lists(words)),
)
has_words = words.map(lambda text: {"text": {"$text": text}})
conditions = st.one_of(
    st.fixed_dictionaries({"n": st.integers(0, 100).map(lambda bound: {"$lt": bound})}),
    st.fixed_dictionaries({"n": st.integers(0, 100)}),
    st.fixed_dictionaries({"$id": some_ids}),
    has_words,
    st.fixed_dictionaries({"text": st.fixed_dictionaries({"$prefix": words | st.just("w1 w")})}),
    st.builds(
        lambda field, test: {field: test},
        st.sampled_from(["tag", "box.é"]),
        scalars
        | st.fixed_dictionaries({"$ne": scalars})
        | st.fixed_dictionaries({"$in": st.lists(scalars, min_size=1, max_size=2)})
        | st.fixed_dictionaries({"$exists": st.booleans()}),
    ),
)
filters = (
    conditions
    | st.fixed_dictionaries({"$not": conditions})
    | st.dictionaries(
        st.sampled_from(["$and", "$or"]), st.lists(conditions, min_size=1, max_size=2), min_size=1
    )
)


def merged(payload, change):
    """RFC 7396."""
    if not isinstance(change, dict):
        return change
    result = dict(payload) if isinstance(payload, dict) else {}
    for name, value in change.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


class History(RuleBasedStateMachine):
    def __init__(self, kind, shards, tally):
        super().__init__()
        self.dim, self.shaped = DATA[kind]
        self.shards, self.tally, self.text_fields = shards, tally, ("text",)
        self.model = {}
        self.pool = clustered(4000, self.dim, seed=1)[0]
        self.rng = np.random.default_rng(0)
        self.folder = Path(tempfile.mkdtemp())
        self.running = ExitStack()
        self.database = self.running.enter_context(started(self.folder))

    def teardown(self):
        self.running.close()
        shutil.rmtree(self.folder)

    @property
    def collection(self):
        if self.shards > 1:
            return sharded(self.database, self.settings, self.shards)
        return self.database.collection("c")

    def vectors(self, count):
        return self.shaped(self.rng.choice(self.pool, count, replace=False)).astype(np.float32)

    def matching(self, dictionary):
        return sorted(key for key, item in self.model.items() if matches(dictionary, item[1], key))

    def store(self, ids, documents):
        vectors = self.vectors(len(ids))
        self.collection.upsert(ids, vectors, [json.dumps(each) for each in documents])
        self.model |= zip(ids, zip(map(bytes, vectors), documents, strict=True), strict=True)

    @initialize(metric=st.sampled_from(Metric))
    def begin_empty_then_with_one_item_then_with_an_index(self, metric):
        self.metric = metric
        self.settings = Settings(dim=self.dim, metric=metric, m=10, text_fields=self.text_fields)
        if self.shards == 1:
            self.database.create("c", self.settings)
        self.search(None, 3, 0.99)
        self.upsert(["only"], {})
        self.maintain(refit=False)
        self.search(None, 3, 0.99)
        self.upsert_many(0, 500)
        self.upsert(AWKWARD_IDS, {"tag": "red"})
        for existing in Existing:
            self.upsert_and_count([existing.name, "a", "7"], {"n": 1}, existing)
        self.maintain(refit=False)
        self.search(None, 10, 0.99)
        if metric is Metric.L2:
            self.delete_many_and_compact(30)

    @rule(ids=some_ids, payload=payloads)
    def upsert(self, ids, payload):
        self.store(ids, [payload] * len(ids))

    @rule(ids=some_ids, payload=payloads, existing=st.sampled_from(Existing))
    def upsert_and_count(self, ids, payload, existing):
        """As if the rows came one by one, except that an error refuses them all."""
        vectors, after, found = self.vectors(len(ids)), dict(self.model), 0
        for key, vector in zip(ids, vectors, strict=True):
            found += key in after
            if key not in after or existing is Existing.REPLACE:
                after[key] = bytes(vector), payload
        arguments = ids, vectors, [json.dumps(payload)] * len(ids), existing
        if found and existing is Existing.ERROR:
            with pytest.raises(
                AlreadyExistsError if len(set(ids)) == len(ids) else InvalidInputError
            ):
                self.collection.upsert(*arguments)
        else:
            assert self.collection.upsert(*arguments) == found
            self.model = after
        self.get(ids)

    @rule(start=st.integers(0, 600), count=st.sampled_from([40, 520]))
    def upsert_many(self, start, count):
        numbers = range(start, start + count)
        self.store(list(map(str, numbers)), [{"n": n % 100, "text": TEXTS[n]} for n in numbers])

    @rule(ids=some_ids)
    def upsert_with_a_bad_last_row(self, ids):
        vectors = self.vectors(len(ids))
        vectors[-1, -1] = np.nan
        with pytest.raises(InvalidInputError):
            self.collection.upsert(ids, vectors)

    @rule(ids=some_ids, change=payloads, only_stored=st.booleans())
    def patch(self, ids, change, only_stored):
        ids = [key for key in ids if key in self.model or not only_stored]
        texts = [json.dumps(change, ensure_ascii=False)] * len(ids)
        if not self.model.keys() >= set(ids):
            with pytest.raises(NotFoundError):
                self.collection.patch(ids, texts)
            return
        self.collection.patch(ids, texts)
        for key in ids:
            self.model[key] = self.model[key][0], merged(self.model[key][1], change)

    @rule(dictionary=st.just({"n": {"$lt": 9}}) | has_words, change=payloads)
    def patch_matching(self, dictionary, change):
        keys, text = self.matching(dictionary), json.dumps(change)
        assert self.collection.patch((), [text], where(dictionary)) == len(keys)
        for key in keys:
            self.model[key] = self.model[key][0], merged(self.model[key][1], change)

    @rule(ids=some_ids, only_stored=st.booleans())
    def update_vectors(self, ids, only_stored):
        ids = [key for key in ids if key in self.model or not only_stored]
        vectors = self.vectors(len(ids))
        if not self.model.keys() >= set(ids):
            with pytest.raises(NotFoundError):
                self.collection.update_vectors(ids, vectors)
        else:
            self.collection.update_vectors(ids, vectors)
            for key, vector in zip(ids, vectors, strict=True):
                self.model[key] = bytes(vector), self.model[key][1]
        self.get(ids)

    @rule(ids=some_ids)
    def delete(self, ids):
        gone = self.model.keys() & ids
        assert self.collection.delete(ids) == len(gone)
        for key in gone:
            del self.model[key]

    @rule(
        dictionary=st.integers(1, 100).map(lambda bound: {"n": {"$lt": bound}})
        | st.just({"tag": "red"})
    )
    def delete_matching(self, dictionary):
        gone = self.matching(dictionary)
        assert self.collection.delete(where=where(dictionary)) == len(gone)
        for key in gone:
            del self.model[key]

    @rule(bound=st.sampled_from([30, 90, 100]))
    def delete_many_and_compact(self, bound):
        self.delete_matching({"n": {"$lt": bound}})
        self.maintain(refit=False)

    @rule(refit=st.booleans())
    def maintain(self, refit):
        """Builds, folds or compacts, whichever is due."""
        collection = self.collection
        with maintained(parts := self.database.collections()):
            collection.build(self.vectors(4 * refit))
        self.tally["compacted"] += sum(part.store.view().state.epoch for part in parts)
        assert min(part.count() for part in parts) < 200 or collection.info().index

    @rule()
    def compact(self):
        with maintained(self.database.collections()):
            self.collection.compact()
        assert not self.collection.info().deleted

    @rule(fields=st.sampled_from([("text",), ("title", "text")]), m=st.sampled_from([10, 12]))
    def configure(self, fields, m):
        self.collection.configure({"text_fields": fields, "m": m})
        self.text_fields = fields

    @rule()
    def index_new_rows(self):
        for part in self.database.collections():
            part.generation.refresh()
            part.refresh_text()

    @rule()
    def restart(self):
        self.running.close()
        self.database = self.running.enter_context(started(self.folder))

    @rule()
    def copy_through_a_snapshot(self):
        copy = self.database.restore("copy", write_snapshot(self.collection))
        assert items(copy) == self.model
        assert copy.info().settings == self.collection.info().settings
        self.database.drop("copy")

    @rule(ids=some_ids)
    def get(self, ids):
        got = self.collection.get(ids, Include(vectors=True))
        assert got.ids == [key for key in ids if key in self.model]
        for key, vector, payload in zip(got.ids, got.vectors, got.payloads, strict=True):
            assert (vector.tobytes(), json.loads(payload)) == self.model[key]

    @rule(dictionary=st.none() | filters, page_size=st.sampled_from([23, 1000]))
    def scroll(self, dictionary, page_size):
        expected = [(key, self.model[key]) for key in self.matching(dictionary)]
        assert list(items(self.collection, dictionary, page_size).items()) == expected
        assert self.collection.count(where(dictionary)) == len(expected)

    @rule(
        dictionary=st.none() | filters,
        k=st.sampled_from([1, 10, 150]),
        recall=st.sampled_from([0.99, EXACT]),
    )
    def search(self, dictionary, k, recall):
        keys, queries = self.matching(dictionary), self.vectors(4)
        options = SearchOptions(k=k, target_recall=recall, where=where(dictionary))
        hits, k = search(self.collection, queries, options, Include()), min(k, len(keys))
        assert hits.counts == [k] * len(queries)
        if not k:
            return
        stored = np.array([np.frombuffer(self.model[key][0], np.float32) for key in keys])
        rows = np.array([keys.index(key) for key in hits.items.ids]).reshape(-1, k)
        truths = distances(self.metric, queries, stored)
        slack = 1e-12 if self.metric is Metric.COSINE else 0
        for truth, found, given in zip(truths, rows, hits.distances.reshape(-1, k), strict=True):
            assert len(set(found)) == k
            np.testing.assert_allclose(given, truth[found], rtol=1e-5, atol=slack)
            ranked = list(zip(given, found, strict=True))
            assert ranked == sorted(ranked)  # Ties break by id.
            kth = np.sort(truth)[k - 1]
            right = truth[found] <= kth + 1e-6 * abs(kth) + slack
            assert right.all() or recall < EXACT
            self.tally.update(hits=k, right=int(right.sum()))

    @rule(dictionary=st.none() | filters, descending=st.booleans())
    def scroll_in_order(self, dictionary, descending):
        def place(key):
            held = values_at(self.model[key][1], "n")
            ranks = [(0, value) for value in held if type(value) in (int, float)]
            ranks += [(1, 0) for value in held if value == "2024-03-01"]
            signed = [(-kind, -value) if descending else (kind, value) for kind, value in ranks]
            return min(signed, default=(2, 0)), key

        if any(place(key)[0] != (2, 0) for key in self.model):
            found = items(self.collection, dictionary, 37, Order(("n",), descending))
            assert list(found) == sorted(self.matching(dictionary), key=place)

    @rule(dictionary=st.none() | filters, field=st.sampled_from(["n", "tag", "box.é", "text"]))
    def count_values_and_fields(self, dictionary, field):
        held = (values_at(self.model[key][1], field) for key in self.matching(dictionary))
        expected = Counter(
            value
            for values in held
            for value in {
                json.dumps(each) for each in values if isinstance(each, str | int | float)
            }
        )
        found = facets(self.collection, parse_path(field), where(dictionary), 10_000)
        assert {json.dumps(value): count for value, count in found} == expected
        counts = {each.path: each.count for each in fields(self.collection)}
        assert counts.get(field, 0) == len(self.matching({field: {"$exists": True}}))

    @rule(dictionary=st.none() | filters, text=words, offset=st.sampled_from([0, 3]))
    def search_text(self, dictionary, text, offset):
        documents = {
            key: [s for f in self.text_fields for s in values_at(payload, f) if isinstance(s, str)]
            for key, (_, payload) in self.model.items()
        }
        scores = bm25(text, documents)
        expected = {key: scores[key] for key in self.matching(dictionary) if key in scores}
        options = SearchOptions(k=offset + 5, where=where(dictionary))
        hits = search(self.collection, None, options, Include(), [text])
        assert_best(hits.items.ids, -hits.scores, expected, options.k)
        page = search(
            self.collection, None, replace(options, k=5, offset=offset), Include(), [text]
        )
        assert page.items.ids == hits.items.ids[offset:]

    @rule(dictionary=st.none() | filters, text=words)
    def search_both_in_groups(self, dictionary, text):
        options = SearchOptions(k=8, where=where(dictionary), group_by=("n",), group_size=2)
        hits = search(self.collection, self.vectors(1), options, Include(), [text])
        keys = self.matching(dictionary)
        groups = Counter(str(self.model[key][1].get("n")) for key in hits.items.ids)
        assert len(set(hits.items.ids).intersection(keys)) == hits.counts[0] >= min(len(keys), 2)
        assert all(count <= 2 for group, count in groups.items() if group.isdigit())
        assert hits.scores.tolist() == sorted(hits.scores)

    @invariant()
    def holds_as_many_items_and_finds_them(self):
        assert self.collection.count() == len(self.model)
        self.search(None, 5, 0.99)
        self.search_text(None, "w1 w9", 0)


@pytest.mark.parametrize(("kind", "shards"), [*((kind, 1) for kind in DATA), ("plain", 2)])
def test_the_engine_agrees_with_a_dictionary(kind, shards):
    tally = Counter()
    options = settings(
        max_examples=HISTORIES,
        stateful_step_count=25,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    # A scan of so few rows is cheaper than any index. Overpricing it sends searches through FAISS.
    with (
        patch("nearfold.index.candidates.params.scan_cost", lambda rows, *_: 1e4 * rows),
        patch(  # Past its cache, which holds true prices.
            "nearfold.index.candidates.searcher.affordable_entries", affordable_entries.__wrapped__
        ),
        patch.object(
            IvfIndex, "search_preassigned", autospec=True, side_effect=IvfIndex.search_preassigned
        ) as faiss_search,
    ):
        run_state_machine_as_test(
            seed(kind)(lambda: History(kind, shards, tally)), settings=options
        )
    assert tally["right"] >= floor_for(0.99) * tally["hits"]
    assert faiss_search.called
    assert tally["compacted"]
