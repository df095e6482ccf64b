"""The draw and the estimator together, on rankings whose relevant items are known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold.index.sessions.estimator import MarkedSample, estimate
from nearfold.index.sessions.sampling import inclusion_chances, systematic_sample

SIZE, TRIALS = 10_000, 200
RANKS = np.arange(SIZE, dtype=np.float64)
RATES = {
    "good": 0.6 / (1 + RANKS / 60) ** 1.5,
    "no better than chance": np.full(SIZE, 0.02),
    "reversed": 0.6 / (1 + RANKS[::-1] / 60) ** 1.5,
    "a kind that ranks last": 1.0 * (RANKS >= SIZE - 200),
    "nearly all": np.full(SIZE, 0.9),
}


def drawn(relevant, rng, size=200):
    """A fully marked sample of items that are in order of rank, and its positions."""
    chances = inclusion_chances(RANKS[: len(relevant)], size)
    rows = systematic_sample(chances, rng)
    marks, pending = relevant[rows], np.zeros(len(rows), bool)
    weights = 1 / chances
    sample = MarkedSample(RANKS[rows], weights[rows], weights.max(), marks, pending, marks.sum(), 0)
    return sample, rows


def without(sample, pending):
    relevant = sample.relevant & ~pending
    return replace(sample, relevant=relevant, pending=pending, found_since=relevant.sum())


def told(*samples):
    return estimate(samples, found=100, unmarked=SIZE - 200, population=SIZE + 100)


def mined_on(sample, rows, relevant):
    """The user goes on to find all that is relevant among the best 1,000."""
    found = relevant & ((RANKS < 1000) | np.isin(RANKS, rows))
    return replace(sample, found_since=found.sum())


USERS = {
    "marks all": lambda sample, *_: sample,
    "stops early": lambda sample, *_: without(sample, np.arange(200) >= 60),
    "marks only relevant": lambda sample, *_: without(sample, ~sample.relevant),
    "marks only irrelevant": lambda sample, *_: without(sample, sample.relevant),
    "mines on": mined_on,
}


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("ranking", RATES)
def test_the_interval_holds_whatever_the_ranking_and_the_user(ranking, user):
    rng = np.random.default_rng(0)
    relevant, held = rng.random(SIZE) < RATES[ranking], 0
    for _ in range(TRIALS):
        sample = USERS[user](*drawn(relevant, rng), relevant)
        _, low, high = told(sample)
        held += low <= relevant.sum() - sample.found_since <= high
    assert held >= 0.88 * TRIALS


def test_two_samples_hold_too_and_tell_more_than_one():
    rng = np.random.default_rng(0)
    relevant, held, widths = rng.random(SIZE) < RATES["no better than chance"], 0, []
    for _ in range(TRIALS):
        first, rows = drawn(relevant, rng)
        second, _ = drawn(np.delete(relevant, rows), rng)
        found = first.found_since + second.found_since
        both, one = told(replace(first, found_since=found), second), told(second)
        held += both.low <= relevant.sum() - found <= both.high
        widths.append((both.high - both.low, one.high - one.low))
    assert held >= 0.88 * TRIALS
    assert np.divide(*np.mean(widths, axis=0)) < 0.75


@pytest.mark.parametrize("ranking", ["good", "no better than chance", "nearly all"])
def test_the_estimate_is_near_the_truth_on_average(ranking):
    """It leans upwards by design, as if the sample had held 0.6 of a relevant item more."""
    rng = np.random.default_rng(0)
    relevant = rng.random(SIZE) < RATES[ranking]
    samples = [drawn(relevant, rng)[0] for _ in range(TRIALS)]
    totals = [told(sample).value + sample.found_since for sample in samples]
    assert np.mean(totals) == pytest.approx(relevant.sum(), rel=0.1, abs=0.6 * SIZE / 200)


def test_many_small_samples_with_no_hit_tell_what_one_large_one_does():
    rng, nothing = np.random.default_rng(0), np.zeros(SIZE, bool)
    many = told(*(drawn(nothing, rng, size=20)[0] for _ in range(10)))
    assert many == pytest.approx(told(drawn(nothing, rng)[0]), rel=0.1)


def test_one_hit_in_equal_weights_gives_the_exact_poisson_interval():
    weight, hit = 1e6, np.arange(200) == 0
    sample = MarkedSample(RANKS[:200], np.full(200, weight), weight, hit, hit & False, 1, 0)
    _, low, high = estimate([sample], found=1, unmarked=10**9, population=10**9)
    assert (low / weight, high / weight) == pytest.approx((0.0513, 4.744), rel=1e-3)


def test_marks_on_only_the_relevant_items_give_no_estimate():
    rng = np.random.default_rng(0)
    sample, _ = drawn(rng.random(SIZE) < RATES["good"], rng)
    value, low, high = told(without(sample, ~sample.relevant))
    assert (value, low, high) == (None, told(sample).low, SIZE - 200)


def test_finding_more_than_a_sample_foresaw_leaves_room_for_yet_more():
    sample, _ = drawn(np.zeros(SIZE, bool), np.random.default_rng(0))
    assert told(replace(sample, found_since=900)).high == told(sample).high > 200


def test_a_sample_with_no_mark_changes_nothing():
    rng = np.random.default_rng(0)
    first, second = (drawn(rng.random(SIZE) < RATES["good"], rng)[0] for _ in range(2))
    assert told(first, without(second, np.ones(200, bool))) == told(first)


@given(st.integers(1, 300), st.integers(1, 300), st.floats(1, 1e4))
def test_a_draw_has_its_size_and_gives_every_item_a_chance(count, size, stands_for):
    chances = inclusion_chances(stands_for * RANKS[:count], size)
    assert 0 < chances.min() <= chances.max() <= 1
    rows = systematic_sample(chances, np.random.default_rng(0))
    assert len(set(rows)) == len(rows) == min(count, size)


def test_items_are_drawn_as_often_as_their_chances_say_in_any_part_of_a_sample():
    rng, chances = np.random.default_rng(0), np.array([1, 0.9, 0.7, 0.6, 0.4, 0.3, 0.1])
    samples = np.array([systematic_sample(chances, rng) for _ in range(4000)])
    assert np.bincount(samples.ravel()) / 4000 == pytest.approx(chances, abs=0.03)
    assert np.bincount(samples[:, 0]) / 4000 == pytest.approx(chances / 4, abs=0.03)
