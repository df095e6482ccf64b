"""Pages of an approximate search."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.candidates.params import affordable_entries
from nearfold.index.query.search import search
from nearfold.index.values.options import IDS_ONLY, SearchOptions
from tests.index.stores import maintain, names, of_dim, started
from tests.reference import floor_for, recall
from tests.reference_text import zipf_texts

VECTORS, TEXTS = np.random.default_rng(0).standard_normal((3020, 48), np.float32), zipf_texts(3020)


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    with (
        started(tmp_path_factory.mktemp("pages")) as database,
        patch("nearfold.index.candidates.params.scan_cost", lambda rows, *_: 1e4 * rows),
        patch(
            "nearfold.index.candidates.searcher.affordable_entries", affordable_entries.__wrapped__
        ),
    ):
        collection = database.create("docs", of_dim(48))
        collection.configure({"text_fields": ("text",)})
        payloads = [f'{{"text": "{TEXTS[row]}", "group": {row % 40}}}' for row in range(3000)]
        collection.upsert(names(0, 3000), VECTORS[:3000], payloads)
        maintain(collection)
        yield collection


def page(docs, row, hybrid=False, **options):
    options, texts = SearchOptions(target_recall=0.5, **options), [TEXTS[row]] * hybrid
    return search(docs, VECTORS[row : row + 1], options, IDS_ONLY, texts).items.ids


def test_raising_k_would_repeat_hits(docs):
    rows = range(3000, 3020)
    assert any({*page(docs, row, k=7)} & {*page(docs, row, k=14)[7:]} for row in rows)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"diversity": 0.5}, {"group_by": ("group",), "group_size": 2}]
)
def test_pages_repeat_nothing(docs, hybrid, options):
    for row in range(3000, 3008):
        ids = [
            key for n in range(6) for key in page(docs, row, hybrid, k=7, offset=7 * n, **options)
        ]
        assert len(set(ids)) == 42
        if "group_by" in options:
            assert max(Counter(int(key) % 40 for key in ids).values()) == 2


def test_pages_leave_no_gap_even_after_a_first_page_of_another_size(docs):
    ids = page(docs, 3001, k=30)
    while more := page(docs, 3001, k=400, offset=len(ids)):
        ids += more
    assert sorted(ids) == sorted(names(0, 3000))


def test_exact_pages_are_slices_of_one_ranking(docs):
    def exact(**options):
        return search(docs, VECTORS[-3:], SearchOptions(target_recall=1, **options), IDS_ONLY)

    whole = np.reshape(exact(k=50).items.ids, (3, 50))
    for offset, k in (1, 1), (13, 5), (40, 10):
        assert exact(k=k, offset=offset).items.ids == [*whole[:, offset : offset + k].flat]


def test_the_vector_half_of_a_hybrid_search_keeps_its_recall(docs):
    hits = search(docs, VECTORS[3000:], SearchOptions(), IDS_ONLY, ["unknown"] * 20)
    found = np.reshape([*map(int, hits.items.ids)], (20, 10))
    assert recall("l2", VECTORS[3000:], VECTORS[:3000], found, 10) >= floor_for(0.99)
