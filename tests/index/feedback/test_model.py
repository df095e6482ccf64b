"""Sessions played from labels, on clusters that overlap."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logit

from nearfold.index.feedback import CollectionStats, Evidence, Method, fit
from nearfold.index.feedback.pool import Pool
from nearfold.index.jit import read_only
from tests.index.feedback.source import ArraySource
from tests.reference import floor_for

_rng = np.random.default_rng(0)
LABELS = _rng.integers(30, size=8000)
ROWS = (0.55 * _rng.normal(size=(30, 40))[LABELS] + _rng.normal(size=(8000, 40))).astype(np.float32)
STATS = CollectionStats.of(ROWS[:2000])

USERS = {
    "marks all": lambda truth, rng: dict(enumerate(truth)),
    "errs": lambda truth, rng: dict(enumerate(truth ^ (rng.random(len(truth)) < 0.1))),
    "marks two relevant": lambda truth, rng: dict.fromkeys(np.flatnonzero(truth)[:2], True),
    "only rejects": lambda truth, rng: dict.fromkeys(np.flatnonzero(~truth), False),
}


def learn(examples, marks, method="aqk"):
    evidence = Evidence(ROWS[examples], ROWS[list(marks)], np.array(list(marks.values()), bool))
    return fit(Method(method), evidence, STATS)


def play(examples, user, rounds=4, k=20):
    """Yields each round's model, corpus and page."""
    rng, marks, seen = np.random.default_rng(0), {}, list(examples)
    for _ in range(rounds + 1):
        model, source = learn(examples, marks), ArraySource(ROWS, seen)
        page = model.page(source, k).slots
        yield model, source, page
        seen += list(page)
        truth = np.isin(LABELS[page], LABELS[examples])
        marks |= {page[i]: flag for i, flag in user(truth, rng).items()}


def contenders(model, source, k, target_recall):
    pool = model.candidates(source, k, target_recall)
    return pool.take(pool.contenders(len(model.examples), source.ids, k))


def agreement(model, source, page):
    return np.isin(page, model.page(source, len(page), target_recall=1).slots).mean()


@pytest.mark.parametrize("user", USERS)
def test_feedback_finds_more_than_paging_on(user):
    found = plain = 0
    for query in range(8):
        found += sum(
            (LABELS[page] == LABELS[query]).sum() for *_, page in play([query], USERS[user])
        )
        page = learn([query], {}).page(ArraySource(ROWS, [query]), 100).slots
        plain += (LABELS[page] == LABELS[query]).sum()
    assert found > 1.05 * plain


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("examples", [1, 2])
def test_pages_agree_with_exhaustive_ranking(user, examples):
    sessions = [play(list(range(first, first + examples)), USERS[user]) for first in range(3)]
    assert np.mean([agreement(*step) for session in sessions for step in session]) >= floor_for(
        0.99
    )


@pytest.mark.parametrize("target", [0.9, 0.99, 0.998])
def test_pages_keep_their_target_where_relevance_has_many_peaks(target):
    rng = np.random.default_rng(0)
    peaks = rng.integers(120, size=20_000)
    rows = (rng.normal(size=(120, 12))[peaks] + 0.7 * rng.normal(size=(20_000, 12))).astype("f4")
    stats, agreements = CollectionStats.of(rows[:2000]), []
    for query in range(30):
        near = np.argsort(cdist(rows[query, None], rows)[0])[1:200]
        marked = near[peaks[near] % 12 == peaks[query] % 12][::25][:3]
        evidence = Evidence(rows[[query]], rows[marked], np.ones(len(marked), bool))
        model, source = fit(Method(), evidence, stats), ArraySource(rows, [query, *near[:60]])
        agreements.append(agreement(model, source, model.page(source, 20, target).slots))
    assert np.mean(agreements) >= floor_for(target)


def test_pages_still_agree_after_500_marks():
    *_, (model, source, _) = play([0], USERS["marks all"], rounds=5, k=100)
    assert agreement(model, source, model.page(source, 20).slots) >= 0.95


def test_candidates_follow_marks_that_lie_far_from_the_example():
    other = np.flatnonzero((LABELS[0] + 1) % 30 == LABELS)[:10]
    model, source = learn([0], dict.fromkeys(other, True)), ArraySource(ROWS, [0, *other])
    page = model.page(source, 20).slots
    assert agreement(model, source, page) >= 0.95
    assert np.isin(page, source.near(ROWS[:1], 200)[0]).mean() < 0.6


def test_an_ordinary_round_reads_a_small_share_of_the_rows():
    rounds = (list(play([i], USERS["marks all"], 2))[1:] for i in range(8))
    reads = [source.rows_read for session in rounds for _, source, _ in session]
    assert np.median(reads) < 500


@pytest.mark.parametrize("marks", [40, 100])
def test_no_examples_kind_vanishes_when_another_gets_all_the_marks(marks):
    examples = np.array([ROWS[label == LABELS].mean(axis=0) for label in range(3)])
    favoured = np.flatnonzero(LABELS == 0)[:marks]
    model = fit(Method(), Evidence(examples, ROWS[favoured], np.ones(marks, bool)), STATS)
    source = ArraySource(ROWS, favoured)
    by_score_alone = source.slots()[model.score(ROWS[source.slots()])[0].argsort()[:24]]
    assert not {1, 2} & set(LABELS[by_score_alone])
    assert np.bincount(LABELS[model.page(source, 24).slots], minlength=3)[:3].min() >= 2


def test_about_half_of_the_rows_that_are_given_a_half_are_relevant():
    halves = []
    for query in range(6):
        *_, (model, source, _) = play([query], USERS["marks all"], rounds=5, k=30)
        scored = model.pool(source, source.slots())
        halves += [*(LABELS[scored.slots[abs(scored.relevance - 0.5) < 0.1]] == LABELS[query])]
    assert len(halves) > 100
    assert np.mean(halves) == pytest.approx(0.5, abs=0.15)


def test_a_rejection_counts_in_full_among_close_marks_and_in_part_among_scattered_ones():
    def kept(dim):
        """The rejected samples' mean m, as a share of the relevant ones'."""
        rows = np.random.default_rng(0).normal(size=(2000, dim)).astype(np.float32)
        near = rows[cdist(rows[:1], rows)[0].argsort()[:21]]
        relevant = near[1:, 0] > np.quantile(near[1:, 0], 0.8)
        model = fit(Method(), Evidence(near[:1], near[1:], relevant), CollectionStats.of(rows))
        odds = logit(model.score(near[1:])[1])
        m = (odds - model.calibration.intercept) / model.calibration.slope
        return m[~relevant].mean() / m[relevant].mean()

    assert kept(2) < 0.25
    assert kept(300) > 0.45


def test_a_session_whose_pages_are_empty_looks_elsewhere():
    rng = np.random.default_rng(0)
    clusters = rng.integers(150, size=3000)
    rows = (rng.normal(size=(150, 6))[clusters] + 0.35 * rng.normal(size=(3000, 6))).astype("f4")
    stats = CollectionStats.of(rows)

    def clusters_seen(query, explores):
        """Only the example is relevant, so every page is empty."""
        seen = cdist(rows[[query]], rows)[0].argsort()[:61].tolist()
        for _ in range(8):
            evidence = Evidence(rows[seen[:1]], rows[seen[1:]], np.zeros(len(seen) - 1, bool))
            model = fit(Method(), evidence, stats)
            model = replace(model, exploring=read_only(explores * model.exploring))
            seen += model.page(ArraySource(rows, seen), 20).slots.tolist()
        return len(set(clusters[seen]))

    exploring, circling = (sum(clusters_seen(q, each) for q in range(4)) for each in (1, 0))
    assert exploring > 1.2 * circling


@pytest.mark.parametrize("method", ["aqk", "mars"])
@pytest.mark.parametrize("examples", [1, 7])
@pytest.mark.parametrize(("size", "k"), [(0, 5), (3, 5), (2000, 1), (2000, 5), (2000, 1500)])
def test_a_page_holds_k_rows_or_all_there_are(method, examples, size, k):
    model = learn(list(range(examples)), {10: True, 11: False}, method)
    slots, scores, relevance, *_ = vars(
        model.page(ArraySource(ROWS[:size], indexed=size > 3), k)
    ).values()
    assert len(set(slots)) == len(scores) == len(relevance) == min(size, k)


def test_a_scan_makes_up_for_an_index_that_finds_too_little():
    model, source = learn([0], {10: True, 11: False}), ArraySource(ROWS)
    source.near = lambda points, count: np.empty((2, 0), np.int64)
    assert agreement(model, source, model.page(source, 20).slots) == 1


def test_rows_above_a_relevance_are_exactly_those_that_reach_the_bound():
    *_, (model, source, _) = play([0], USERS["marks all"])
    found = Pool.joined(*model.above(source, 0.7))
    slots, relevance = found.slots, found.relevance
    everything = model.score(ROWS)[1]
    np.testing.assert_array_equal(slots, source.slots()[everything[source.slots()] >= 0.7])
    assert relevance == pytest.approx(everything[slots])


def test_most_rows_above_a_high_relevance_are_relevant():
    right = []
    for query in range(6):
        *_, (model, source, _) = play([query], USERS["marks all"])
        right += [*(LABELS[Pool.joined(*model.above(source, 0.7)).slots] == LABELS[query])]
    assert np.mean(right) > 0.8


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    method=st.sampled_from(["aqk", "aqk-parzen", "mars", "pfrl"]),
    examples=st.integers(1, 5),
    marks=st.lists(st.booleans(), max_size=8),
    distinct=st.sampled_from([3, 40, 300]),
    parts=st.integers(1, 5),
    k=st.sampled_from([1, 3, 20, 400]),
)
def test_the_parts_contenders_hold_the_page_of_the_whole(
    method, examples, marks, distinct, parts, k
):
    rng, everything = np.random.default_rng(0), np.arange(300)
    rows, owners = ROWS[rng.integers(distinct, size=300)], rng.integers(parts, size=300)
    model = learn(list(range(examples)), dict(enumerate(marks, 10)), method)
    sources = [ArraySource(rows, everything[owners != part]) for part in range(parts)]
    sent = [contenders(model, source, k, 1) for source in sources]
    merged = Pool.joined(*sent)
    whole = model.page(ArraySource(rows), k, target_recall=1)
    np.testing.assert_array_equal(
        merged.slots[merged.page(examples, sources[0].ids, k)], whole.slots
    )
    assert max(len(pool.slots) for pool in sent) <= 3 * k + 4 * examples


@pytest.mark.parametrize("examples", [[0], [0, 1]])
def test_contenders_found_through_the_index_hold_the_served_page(examples):
    *_, (model, source, page) = play(examples, USERS["marks all"], rounds=2)
    assert set(page) <= set(contenders(model, source, 20, 0.99).slots)
