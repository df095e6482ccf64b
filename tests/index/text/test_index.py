"""The text index against the plain formula, as its documents change."""

from unittest.mock import patch

import numpy as np
import pytest

from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.text.bm25 import TermQuery
from nearfold.index.text.index import TextIndex
from nearfold.index.text.segment import EMPTY
from tests.reference_text import assert_best, bm25, zipf_texts

QUERIES = ["w0", "w499", "w1 w7 w300", "w0 w1 w2 w3 w4 w40 w40", "unknown w9", "unknown"]


def name(slot):
    return f"{slot * 7919 % 100_003}"  # So that ids sort unlike slots.


def assert_agrees(index, texts, rng):
    ids = Ids.of([name(slot) for slot in range(index.length)])
    documents = {name(slot): [text] for slot, text in texts.items()}
    for query, share in zip(QUERIES, rng.permutation([1, 1, 1, 0.5, 0.1, 0.002]), strict=True):
        allowed = np.array([slot for slot in texts if rng.random() < share], np.int64)
        scores, terms = bm25(query, documents, "none"), index.stats(query).query()
        expected = {key: scores[key] for key in ids.take(allowed) if key in scores}
        for k in 1, 30:
            slots, found = index.best(terms, Bitmap.of(allowed, index.length), ids, k)
            assert_best(ids.take(slots), found, expected, k)
            assert index.scores(terms, slots).tolist() == found.tolist()
        words = set(query.split())
        having = [slot for slot in sorted(texts) if words <= set(texts[slot].split())]
        assert index.holding(query).slots.tolist() == having


@pytest.mark.parametrize("count", [40, 12_000])
def test_it_agrees_with_the_formula_through_writes_patches_deletes_and_merges(count):
    rng, fresh = np.random.default_rng(count), iter(zipf_texts(3 * count, count))
    index, texts = TextIndex.of("none", 0, EMPTY, 0), {}
    for seq, added in enumerate([count, 3, 0, count // 10], 1):
        old = rng.permutation(list(texts)).tolist()[: count // 10]
        written = {slot: next(fresh) if slot % 5 else "" for slot in sorted(old[::2])}
        written |= {index.length + row: next(fresh) for row in range(added)}
        texts = {slot: text for slot, text in (texts | written).items() if slot not in old[1::2]}
        live = Bitmap.of(np.array(list(texts)), index.length + added)
        with patch("nearfold.index.text.index._BYTES_PER_SEGMENT", 20 * count):
            index = index.updated(seq, live, ((slot, [text]) for slot, text in written.items()))
        if seq == 1:
            index = index.merged()
        assert_agrees(index, texts, rng)
    assert_agrees(index.compacted(live), dict(enumerate(map(texts.get, sorted(texts)))), rng)


def test_weights_of_either_sign_rank_as_a_sum_over_every_document():
    count, rng = 18_000, np.random.default_rng(0)
    everything, ids = Bitmap.everything(count), Ids.of([f"{slot:05}" for slot in range(count)])
    texts = ((slot, [text]) for slot, text in enumerate(zipf_texts(count)))
    index = TextIndex.of("none", 0, EMPTY, 0).updated(1, everything, texts).merged()
    stats = index.stats(" ".join(f"w{n}" for n in range(60)))
    query = TermQuery(stats.terms, rng.normal(size=60) * stats.idf, stats.average_length)
    scores = index.scores(query, np.arange(count))
    assert (
        index.best(query, everything, ids, 20)[0] == (-scores).argsort(kind="stable")[:20]
    ).all()
