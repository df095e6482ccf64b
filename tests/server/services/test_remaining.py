"""Samples, and the estimate of what remains, through the client."""

import pytest

from nearfold.client import InvalidArgumentError
from tests.server.services.test_sessions import LABELS, QUERY, filled, judge, state

pytestmark = pytest.mark.sharded_too

WANTED = int((LABELS[0] == LABELS).sum())


@pytest.fixture(scope="module")
def items(create):
    return filled(create)


def test_a_sample_is_a_round_whose_page_has_distinct_unmarked_items_of_the_filter(items, nf):
    session = items.start_session(like=200, where={"row": {"$gte": 100}}, exclude=range(100, 150))
    session.feedback(range(150, 170), range(170, 200))
    before, sample = state(session), session.sample(50)
    assert len(set(sample.ids)) == 50
    assert min(hit.payload["row"] for hit in sample) > 200
    session.feedback(sample.ids[:5], keep_page=True)
    resumed = nf.session(session.id)
    assert (resumed.round, resumed.page.ids, resumed.page_is_sample) == (3, sample.ids, True)
    session.undo()
    session.undo()
    assert (state(session), session.page_is_sample) == (before, False)
    assert session.sample(50).ids == sample.ids  # Undo is no way to pick a sample that one likes.
    assert sorted(map(int, session.sample(1000).ids)) == list(range(201, 400))


def test_without_a_marked_sample_any_unmarked_item_may_be_relevant(items):
    session = items.start_session(like=0, relevant=[1], irrelevant=[2])
    for pending in (0, 30):
        left = session.remaining()
        assert (left.found, left.estimate, left.low, left.high) == (2, None, 0, 397)
        assert (left.unmarked, left.sampled, left.pending) == (397, 0, pending)
        session.sample(30)


def test_a_marked_sample_bounds_what_remains(items):
    session = items.start_session(QUERY)
    session.feedback(*judge(session.sample(150, seed=0).ids))
    left = session.remaining()
    assert left.low <= WANTED - left.found <= left.high < left.unmarked / 3
    assert left.low <= left.estimate <= left.high
    session.feedback(*judge(session.sample(1000).ids))
    assert tuple(vars(session.remaining()).values()) == (WANTED, 0, 0, 0, 0, 400, 0)


@pytest.mark.parametrize("n", [0, 1001, 2.5, None])
def test_a_bad_size_is_refused(items, n):
    with pytest.raises(InvalidArgumentError, match=f"{n}"):
        items.start_session(QUERY).sample(n)


def census(items, **options):
    """A session that has sampled every item, with the sample's marks, not yet sent."""
    session = items.start_session(QUERY, **options)
    return session, *judge(session.sample(1000).ids)


def bounds(session):
    left = session.remaining()
    return left.found, left.low, left.high


def test_it_goes_by_the_marks_as_they_stand_now(items):
    session, good, bad = census(items)
    session.feedback(good[2:], bad[3:])
    assert bounds(session) == (WANTED - 2, 0, 5)
    session.feedback([*good[:2], bad[0]], bad[1:3])
    assert bounds(session) == (WANTED + 1, 0, 0)
    session.undo()
    assert (*bounds(session), session.remaining().pending) == (WANTED - 2, 0, 5, 5)


def test_a_mark_from_before_the_sample_is_in_doubt_once_it_is_withdrawn(items):
    session, good, bad = census(items, relevant=[0])
    session.feedback(good, bad, withdraw=[0])
    assert bounds(session) == (WANTED - 1, 0, 1)


def test_items_that_leave_stop_counting_and_those_that_arrive_are_in_doubt(create):
    changing = filled(create)
    session, good, bad = census(changing, where={"row": {"$lt": 300}})
    session.feedback(good, bad)
    changing.delete(good[:3])
    changing.patch(good[3:5], {"row": 300})
    changing.upsert(bad[0], [QUERY], [{"row": 0}])
    assert bounds(session) == (len(good) - 5, 0, 0)
    changing.patch([398, 399], {"row": 0})
    changing.upsert(["in", "out"], [QUERY, QUERY], [{"row": 0}, {"row": 300}])
    assert bounds(session) == (len(good) - 5, 0, 3)
    session.feedback(irrelevant=session.sample(2).ids)
    assert session.remaining().unmarked == 1


def test_deleting_most_of_a_sample_is_not_taken_for_marking_it(create):
    changing = filled(create)
    session = changing.start_session(QUERY)
    changing.delete(session.sample(100).ids[:80])
    assert (*bounds(session), session.remaining().estimate) == (0, 0, 320, None)


def test_a_sample_of_nothing_is_empty_and_nothing_remains(create):
    empty = create(12)
    session = empty.start_session(QUERY)
    assert (session.sample().ids, session.remaining().estimate) == ([], 0)
    empty.upsert(["a"], [QUERY])
    assert (*bounds(session), session.remaining().estimate) == (0, 0, 1, None)


def test_a_sample_that_there_is_no_room_to_mark_is_refused(items):
    session = items.start_session(QUERY)
    session.feedback([QUERY + row for row in range(1990)], keep_page=True)
    with pytest.raises(InvalidArgumentError, match="room for 10 more marks"):
        session.sample(11)
