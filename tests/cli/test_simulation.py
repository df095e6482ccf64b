import numpy as np
import pytest

from nearfold.cli.simulation import (
    ORDINARY,
    PAGE,
    USERS,
    Mean,
    draw_needs,
    play,
    without_feedback,
)
from tests.reference import clustered, distances

LABELS = {str(row): str(row % 4) for row in range(1000)}


def marks_of(user):
    """What the user says of pages that show the items in order of row: (need, page, marks)."""
    said = []

    def pages(need):
        ids = [item for item in LABELS if item not in need.examples]
        for start in range(0, len(ids), PAGE):
            page = ids[start : start + PAGE]
            said.append((need, page, (yield page)))

    play(pages, draw_needs(user, LABELS, 50))
    return said


def test_each_kind_of_user_marks_as_its_name_says():
    ordinary, careless, sparing, rejecting, mixed, tireless = map(marks_of, USERS)
    for need, page, (good, bad) in ordinary + mixed + tireless:
        assert (set(good), set(bad)) == (set(page) & need.wanted, set(page) - need.wanted)
    wrong = [
        (item in good) != (item in need.wanted)
        for need, page, (good, _) in careless
        for item in page
    ]
    assert np.mean(wrong) == pytest.approx(0.1, abs=0.02)
    assert {(len(good), len(bad)) for *_, (good, bad) in sparing} == {(1, 0), (2, 0), (3, 0)}
    assert all(
        marks == ([], [item for item in page if item not in need.wanted])
        for need, page, marks in rejecting
    )
    assert {len(need.wanted) for need, *_ in mixed} == {500}
    assert sum(len(page) for need, page, _ in tireless if need is tireless[0][0]) == 500


def test_a_pager_cannot_gain_by_showing_an_item_twice():
    def pages(need):
        while True:
            yield [max(need.wanted)]

    with pytest.raises(RuntimeError, match="twice"):
        play(pages, draw_needs(ORDINARY, LABELS, 2))


def test_no_feedback_finds_what_is_nearest_to_either_example(create):
    vectors, labels = clustered(300, dim=8, classes=6)
    items = create(8)
    items.upsert(range(300), vectors)
    needs = draw_needs(USERS[4], {str(row): str(label) for row, label in enumerate(labels)}, 3)
    for need, found in zip(needs, play(without_feedback(items), needs), strict=True):
        examples = list(map(int, need.examples))
        nearest = distances("l2", vectors[examples], vectors).min(axis=0).argsort()[2:102]
        wanted = np.isin(labels[nearest], labels[examples])
        assert found.tolist() == wanted.reshape(5, PAGE).sum(axis=1).tolist()


def test_intervals_cover_the_true_mean_19_times_in_20():
    means = map(Mean.of, np.random.default_rng(0).normal(size=(1000, 4)))
    assert np.mean([abs(mean.value) < mean.margin for mean in means]) == pytest.approx(
        0.95, abs=0.02
    )
