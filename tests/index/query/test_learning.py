"""Sessions and searches that learn from words, on texts whose vectors know only half the topic."""

import numpy as np
import pytest

from nearfold.client import InvalidArgumentError
from tests.reference import clustered, floor_for

pytestmark = pytest.mark.sharded_too

VECTORS, CLUSTERS = clustered(600, dim=24, classes=4)
_rng = np.random.default_rng(0)
THEMES = _rng.integers(6, size=600)
TEXTS = [
    " ".join(
        ["the", *(f"t{theme}w{n}" for n in _rng.integers(12, size=5)), f"x{_rng.integers(40)}"]
    )
    for theme in THEMES
]
QUERY = TEXTS[0].split()[1]
WANTED = {str(row) for row in np.flatnonzero((CLUSTERS[0] == CLUSTERS) & (THEMES[0] == THEMES))}
STARTS = {
    "both": {"vector": VECTORS[0], "text": QUERY},
    "text": {"text": QUERY},
    "vector": {"vector": VECTORS[0]},
    "item": {"like": 0, "text": QUERY},
}


def stored(create, **settings):
    items = create(24, **settings)
    items.upsert(range(600), VECTORS, [{"doc": {"body": text}} for text in TEXTS])
    return items


@pytest.fixture(scope="module")
def items(create):
    return stored(create, text_fields=["doc.body"])


@pytest.fixture(scope="module")
def wordless(create):
    return stored(create)


def marks(ids):
    return [item for item in ids if item in WANTED], [item for item in ids if item not in WANTED]


def found(session):
    shown = session.page.ids
    for _ in range(2):
        shown = shown + session.feedback(*marks(shown)).ids
    return len(WANTED.intersection(shown))


@pytest.mark.parametrize("start", STARTS)
def test_words_find_what_vectors_cannot_tell_apart(items, wordless, start):
    by_vectors = found(wordless.start_session(VECTORS[0], 10))
    assert found(items.start_session(k=10, **STARTS[start])) >= 1.3 * by_vectors


@pytest.mark.parametrize("start", STARTS)
def test_a_search_ranks_as_a_session_does_whatever_the_order_of_the_marks(items, start):
    asked = {"k": 10, **STARTS[start]}
    session = items.start_session(**asked)
    plain = items.search(**asked)
    assert session.page.ids == plain.ids
    np.testing.assert_array_equal(session.page.distances, plain.distances)
    assert np.all((session.page.relevance > 0) & (session.page.relevance <= 1))
    assert session.evaluate().results.accuracy == 1

    good, bad = marks(session.page.ids)
    page = session.feedback(good, bad)
    hits = items.search(**asked, relevant=good[::-1], irrelevant=bad[::-1])
    assert hits.ids == page.ids
    assert hits.relevance == pytest.approx(page.relevance, abs=1e-4)


@pytest.mark.parametrize("start", ["both", "vector"])
def test_a_scroll_gives_the_relevance_that_the_page_does(items, start):
    session = items.start_session(k=10, **STARTS[start])
    page = session.feedback(*marks(session.page.ids))
    scrolled = {hit.id: hit.relevance for hit in session.scroll(0)}
    assert [scrolled[item] for item in page.ids] == pytest.approx(page.relevance)


def test_a_session_from_words_goes_on_when_all_is_rejected_or_nothing_matches(items):
    session = items.start_session(text=QUERY, k=3)
    page = session.feedback(irrelevant=session.page.ids)
    assert all(QUERY in TEXTS[int(item)].split() for item in page.ids)
    assert np.isnan(page.distances).all()

    session = items.start_session(text="unheard", k=3)
    assert not session.page.ids
    assert len(session.feedback(irrelevant=[VECTORS[1]]).ids) == 3
    assert set(THEMES[list(map(int, session.feedback(relevant=[0]).ids))]) == {THEMES[0]}


def test_items_without_words_or_gone_can_be_marked(create):
    items = stored(create, text_fields=["doc.body"])
    items.upsert(["bare", "signs"], VECTORS[:2], [{}, {"doc": {"body": "?!"}}])
    session = items.start_session(VECTORS[0], 5, relevant=["bare", "signs", 3])
    items.delete([3])
    assert np.isfinite(session.feedback(irrelevant=[VECTORS[4]]).relevance).all()


def test_text_needs_text_fields_and_the_default_method(items, wordless):
    with pytest.raises(InvalidArgumentError, match="has no text_fields"):
        wordless.start_session(VECTORS[0], text=QUERY)
    with pytest.raises(InvalidArgumentError, match='"mars" cannot use text'):
        items.start_session(VECTORS[0], text=QUERY, method="mars")


def test_pages_from_both_indexes_agree_with_exact_ones(create):
    vectors, clusters = clustered(9000, dim=96, classes=10)
    items = create(96, text_fields=["text"])
    items.upsert(range(9000), vectors, [{"text": TEXTS[row % 600]} for row in range(9000)])
    items.build_index()
    shares = []
    for row in range(10):
        session = items.start_session(like=row, text=TEXTS[row])
        shown = np.array(session.page.ids, int)
        good = (clusters[shown] == clusters[row]) & (THEMES[shown % 600] == THEMES[row])
        session.feedback(shown[good], shown[~good])
        shares.append(session.evaluate().results.accuracy)
    assert np.mean(shares) >= floor_for(0.99)
