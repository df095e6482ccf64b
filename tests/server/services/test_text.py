"""Search by words, alone and with a vector, through the client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearfold.client import InvalidArgumentError
from tests.reference import clustered, distances
from tests.reference_text import assert_best, bm25, zipf_texts

pytestmark = pytest.mark.sharded_too

COUNT = 150
VECTORS, TEXTS = clustered(COUNT + 5, 8)[0], zipf_texts(COUNT + 5, vocabulary=100)
DOCUMENTS = {str(row): [f"name{row}", TEXTS[row]] for row in range(COUNT)}


@pytest.fixture(scope="module")
def docs(create):
    collection = create(8, text_fields=["name", "about.text"])
    payloads = [
        {"name": name, "about": {"text": text}, "shelf": int(key) % 5}
        for key, (name, text) in DOCUMENTS.items()
    ]
    collection.upsert(range(COUNT), VECTORS[:COUNT], payloads)
    return collection


def fused(vector, text):
    """The formula of docs/text.md, over the best 20 of each half."""
    apart = dict(zip(DOCUMENTS, distances("l2", vector, VECTORS[:COUNT])[0], strict=True))
    by_words = bm25(text, DOCUMENTS)
    nearest = sorted(apart, key=apart.get)[:20]
    best = sorted(by_words, key=lambda key: (-by_words[key], key))[:20]
    unit, origin = np.std([apart[key] for key in nearest]), apart[nearest[-1]]
    terms = sum(bool(bm25(f"{word} unknown", DOCUMENTS)) for word in set(text.split()))

    def score(key):
        z = (apart[key] - origin) / unit
        return 1.3 * by_words.get(key, 0) / terms**0.5 - (z if z < 0 else np.log1p(z))

    return {key: score(key) for key in {*nearest, *best}}


@pytest.mark.parametrize("text", ["w3", "w0 w1 w50", "name7", TEXTS[-1]])
def test_words_alone_rank_by_bm25_and_a_filter_comes_before_the_cut(docs, text):
    hits, expected = docs.search(text=text), bm25(text, DOCUMENTS)
    assert_best(hits.ids, hits.scores, expected, 10)
    assert np.isnan(hits.distances).all()
    assert [hit.score for hit in hits] == hits.scores.tolist()
    hits = docs.search(text=text, where={"shelf": 2}, exclude=[2])
    on_shelf = {key: score for key, score in expected.items() if int(key) % 5 == 2 and key != "2"}
    assert_best(hits.ids, hits.scores, on_shelf, 10)


@pytest.mark.parametrize("row", range(COUNT, COUNT + 5))
def test_a_vector_and_words_are_fused_by_the_documented_formula(docs, row):
    hits = docs.search(VECTORS[row], text=TEXTS[row])
    assert_best(hits.ids, hits.scores, fused(VECTORS[row], TEXTS[row]), 10)
    found = VECTORS[[*map(int, hits.ids)]]
    np.testing.assert_allclose(hits.distances, distances("l2", VECTORS[row], found)[0])
    assert docs.search(VECTORS[row]).scores is None


def test_an_exact_name_comes_first_whatever_the_vector(docs):
    found = docs.search_batch(VECTORS[:50], texts=[f"NAME{row}" for row in range(50, 100)])
    assert [hits.ids[0] for hits in found] == [str(row) for row in range(50, 100)]


@pytest.mark.parametrize("text", ["", " ?! ", "unknown"])
def test_text_with_no_known_word_finds_nothing_or_leaves_the_vectors_order(docs, text):
    assert not docs.search(text=text)
    assert docs.search(VECTORS[-1], text=text).ids == docs.search(VECTORS[-1]).ids


def test_a_stored_item_can_be_the_vector_and_a_distance_bounds_both_halves(docs):
    hits = docs.search(like=3, text=TEXTS[3])
    assert hits.ids == docs.search(VECTORS[3], text=TEXTS[3], exclude=3).ids
    radius = docs.search(like=3).distances[4]
    assert {*docs.search(like=3, text="w0", max_distance=radius).ids} == {
        *docs.search(like=3).ids[:5]
    }


@pytest.mark.parametrize("vector", [None, VECTORS[-1]])
def test_words_go_with_groups_diversity_and_pages(docs, vector):
    def search(**options):
        return docs.search(vector, text="w0 w2", **options)

    grouped = search(group_by="shelf", group_size=2, k=20)
    assert sorted(payload["shelf"] for payload in grouped.payloads) == sorted([*range(5)] * 2)
    assert grouped.scores.tolist() == sorted(grouped.scores, reverse=True)
    varied, plain = search(diversity=0.8, with_vectors=True), search(with_vectors=True)
    assert varied.ids[0] == plain.ids[0]
    assert varied.vectors.var(axis=0).sum() > plain.vectors.var(axis=0).sum()
    pages = [search(k=5, offset=offset) for offset in (0, 5)]
    assert pages[0].ids + pages[1].ids == plain.ids
    assert [*pages[0].scores, *pages[1].scores] == plain.scores.tolist()
    assert [key for at in range(0, 60, 10) for key in search(offset=at).ids] == search(k=60).ids


@pytest.mark.parametrize(("vectors", "texts"), [(True, False), (False, True), (True, True)])
def test_a_batch_and_concurrent_searches_equal_searches_one_by_one(docs, vectors, texts):
    wheres = [{"shelf": row % 3} if row % 4 else None for row in range(24)]

    def one(row):
        vector, text = VECTORS[row] if vectors else None, TEXTS[row] if texts else None
        return repr(docs.search(vector, text=text, where=wheres[row]))

    expected = [*map(one, range(24))]
    batch = docs.search_batch(
        VECTORS[:24] if vectors else None, texts=TEXTS[:24] if texts else None, where=wheres
    )
    assert [*map(repr, batch)] == expected
    with ThreadPoolExecutor(12) as threads:
        assert [*threads.map(one, range(24))] == expected


def test_every_write_is_found_by_the_next_search(create):
    notes = create(2, text_fields="text")
    assert not notes.search(text="chess")
    notes.upsert(["a", "b"], np.eye(2), [{"text": "Chess engines"}, {"text": ["go", 19]}])
    assert notes.search(text="engine").ids == ["a"]
    assert notes.search(text="19").ids == ["b"]
    notes.patch("b", {"text": "chess clocks, for chess"})
    assert notes.search(text="chess go").ids == ["b", "a"]
    assert not notes.search(text="go")
    notes.delete("b")
    assert notes.search(text="chess").ids == ["a"]


def test_text_prefix_and_id_filters(docs):
    def matching(where):
        return {item.id for item in docs.scroll(where)}

    both = {key for key, (_, text) in DOCUMENTS.items() if {"w1", "w2"} <= set(text.split())}
    assert matching({"about.text": {"$text": "W2, w1"}}) == both
    assert not matching({"name": {"$text": "w1"}})
    assert matching({"name": {"$prefix": "name14"}}) == {"14", *map(str, range(140, 150))}
    assert matching({"$id": [1, "2", "missing", 6], "shelf": 1}) == {"1", "6"}
    assert docs.search(VECTORS[0], where={"$id": [7, 9], "$not": {"$id": 9}}).ids == ["7"]
    where = {"name": {"$text": "name7", "$prefix": "n"}, "$id": [7, 8]}
    with docs.start_session(like=0, where=where) as session:
        session.marks()
        assert session.page.ids == ["7"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda docs: docs.search(text="w" * 32_769), "length of a query's text is 32769"),
        (lambda docs: docs.search(text=7), "text"),
        (lambda docs: docs.search(text="w1", max_distance=1), "needs a vector"),
        (lambda docs: docs.search(text="w1", offset=9991), "offset is 9991"),
        (lambda docs: docs.search(text="w1", group_size=2), "needs group_by"),
        (lambda docs: docs.search_batch(texts="w1"), "a list with a string for each"),
        (lambda docs: docs.search_batch(VECTORS[:2], texts=["a"]), "2 vectors and 1 texts"),
        (lambda docs: docs.search_batch(VECTORS[:2], where=[{"a": 1}]), "2 vectors and 1 filters"),
        (lambda docs: docs.count({"name": {"$text": "?"}}), "no word in it"),
        (lambda docs: docs.count({"name": {"$text": "a " * 1025}}), "over 1024 words"),
        (lambda docs: docs.count({"name": {"$text": "東京" * 300}}), "over 1024 words"),
        (lambda docs: docs.count({"$or": [{"name": {"$text": "a " * 1000}}] * 101}), "100,000"),
        (lambda docs: docs.count({"name": {"$prefix": "p" * 257}}), "the limit is 256"),
        (lambda docs: docs.count({"$id": {"$in": [1]}}), "a list of ids"),
        (lambda docs: docs.delete(where={"name": {"$prefix": ""}}), "empty prefix"),
        (lambda docs: docs.delete(where={"$not": {"$id": []}}), "excludes an empty list"),
    ],
)
def test_bad_input_is_named(docs, call, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        call(docs)


def test_a_collection_without_text_fields_says_so(create):
    with pytest.raises(InvalidArgumentError, match="has no text_fields"):
        create(2).search(text="chess")
