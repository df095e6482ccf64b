"""Sessions as an application meets them: through the client, on a real server."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from uuid import uuid4

import numpy as np
import pytest

from nearfold.client import (
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Mark,
    NotFoundError,
)
from tests.reference import clustered

pytestmark = pytest.mark.sharded_too

VECTORS, LABELS = clustered(400, dim=12, classes=5)
QUERY = VECTORS[0] + np.float32(0.01)


def filled(create):
    items = create(12)
    payloads = [{"label": int(label), "row": row} for row, label in enumerate(LABELS)]
    items.upsert(range(len(VECTORS)), VECTORS, payloads)
    return items


@pytest.fixture(scope="module")
def items(create):
    return filled(create)


def judge(ids):
    good = [item for item in ids if LABELS[int(item)] == LABELS[0]]
    return good, [item for item in ids if item not in good]


def state(session):
    marks = session.marks()
    ids = [{mark.id for mark in kind} for kind in (marks.relevant, marks.irrelevant)]
    return session.round, session.page.ids, *ids


def test_pages_leave_out_marked_items_unless_they_are_asked_for(items):
    for include_judged in (False, True):
        session = items.start_session(like=0, include_judged=include_judged)
        first = [item for item in session.page.ids if item != "0"][:3]
        page = session.feedback(first)
        assert set(page.ids) & {"0", *first} == ({"0", *first} if include_judged else set())
        assert len(page) == 20


def test_unmarked_items_return_unless_only_unseen_ones_are_asked_for(items):
    session = items.start_session(QUERY)
    first = session.page.ids
    assert set(session.feedback(first[:1]).ids) & set(first)
    session.undo()
    unseen = session.feedback(first[:1], only_unseen=True)
    assert unseen.ids == items.search(QUERY, 20, relevant=first[:1], exclude=first).ids


def test_more_pages_through_everything_once_and_then_runs_dry(items):
    session = items.start_session(QUERY, k=150)
    pages = [session.page.ids, *(session.more().ids for _ in range(3))]
    assert list(map(len, pages)) == [150, 150, 100, 0]
    assert [item for page in pages for item in page] == items.search(QUERY, 400).ids
    assert state(session)[:2] == (3, [])
    assert session.evaluate().results.accuracy is None


def test_a_changed_or_withdrawn_mark_leaves_no_trace(items):
    session = items.start_session(QUERY)
    session.feedback([1, 2, 3], [4, VECTORS[5] * 2])
    page = session.feedback([4], [1], withdraw=[2, VECTORS[5] * 2])
    assert state(session)[2:] == ({"3", "4"}, {"1"})
    assert page.ids == items.search(QUERY, 20, relevant=[3, 4], irrelevant=[1]).ids


def test_undo_restores_the_marks_the_page_and_what_counts_as_seen(items):
    session = items.start_session(QUERY)
    session.feedback([1], [2])
    before, page = state(session), session.page
    unseen = session.more().ids
    session.undo()
    session.feedback([2], withdraw=[1])
    again = session.undo()
    assert state(session) == before
    assert again.relevance.tolist() == page.relevance.tolist()
    assert again.distances.tolist() == page.distances.tolist()
    assert session.more().ids == unseen


def test_the_first_page_cannot_be_undone(items):
    with pytest.raises(FailedPreconditionError, match="no round to undo"):
        items.start_session(QUERY).undo()


def test_a_retried_call_counts_once(items):
    session = items.start_session(QUERY)
    calls = [
        (lambda: session.feedback([1], request_id="a"), 1),
        (lambda: session.more(request_id="b"), 2),
        (lambda: session.undo(request_id="c"), 1),
    ]
    for call, number in calls:
        assert call().ids == call().ids
        assert session.round == number


def test_a_retried_start_returns_its_session_as_that_now_stands(items):
    start = partial(items.start_session, QUERY, exclude=range(50), request_id=uuid4().hex)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: start(), range(4))
    assert {session.id for session in others} == {first.id}
    page = first.feedback([60])
    again = start()
    assert (again.id, again.round, again.page.ids) == (first.id, 1, page.ids)


def test_only_the_same_request_with_the_same_id_gets_the_same_session(items):
    mine = uuid4().hex
    started = [
        items.start_session(QUERY, request_id=mine),
        items.start_session(QUERY, 3, request_id=mine),
        items.start_session(QUERY, request_id=uuid4().hex),
        items.start_session(QUERY),
        items.start_session(QUERY),
    ]
    assert len({session.id for session in started}) == len(started)


def test_callers_who_share_a_session_lose_no_marks(items, nf):
    session = items.start_session(QUERY)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda row: nf.session(session.id).feedback([row]), range(1, 25)))
        list(pool.map(lambda _: nf.session(session.id).more(request_id="once"), range(6)))
    number, _, relevant, _ = state(session)
    assert (number, relevant) == (25, set(map(str, range(1, 25))))


def test_another_client_goes_on_with_every_setting(items, server):
    where = {
        "$or": [{"label": {"$in": [0, 1]}}, {"row": {"$gte": 300, "$lt": 2**62}}],
        "row": {"$exists": True, "$ne": 7},
    }
    options = {"where": where, "exclude": [310], "with_payloads": "row", "with_vectors": True}
    options |= {"method": "pfrl", "window": 3, "diversity": 0.3}
    session = items.start_session(QUERY, 7, **options)
    with Client(server.address) as other:
        page = other.session(session.id).feedback([1, 2], [3])
    assert page.ids == items.search(QUERY, 7, relevant=[1, 2], irrelevant=[3], **options).ids
    assert page.payloads == [{"row": int(item)} for item in page.ids]
    assert np.array_equal(page.vectors, VECTORS[list(map(int, page.ids))])


def test_exported_marks_start_an_equal_session_in_another_collection(items, create):
    session = items.start_session(QUERY, like=9)
    page = session.feedback([1, VECTORS[2] * 2], [3])
    marks = session.marks()
    copy = filled(create).start_session(
        marks.examples, relevant=marks.relevant, irrelevant=marks.irrelevant
    )
    assert copy.page.ids == page.ids


def test_marks_use_another_collections_own_items_and_keep_their_vectors_at_home(create):
    home = filled(create)
    session = home.start_session(like=9)
    page, marks = session.feedback([1, 2], [3]), session.marks()
    given = {"relevant": marks.relevant, "irrelevant": marks.irrelevant}
    for dim in (VECTORS.shape[1], 3):  # The same items under another model.
        other = create(dim)
        other.upsert(range(100), np.random.default_rng(dim).normal(size=(100, dim)))
        expected = other.start_session(like=9, relevant=[1, 2], irrelevant=[3]).page.ids
        assert other.start_session(marks.examples, **given).page.ids == expected
        other.delete(2)
        with pytest.raises(NotFoundError, match='no item "2"'):
            other.start_session(marks.examples, **given)
    home.delete(2)
    home.upsert(1, -VECTORS[1])
    assert home.start_session(marks.examples, **given).page.ids == page.ids


def test_a_mark_with_no_source_counts_by_its_vector_though_its_id_is_stored(items):
    session = items.start_session(QUERY, relevant=[Mark("1", VECTORS[2])])
    assert session.marks().relevant[0].vector == pytest.approx(VECTORS[2])


def test_a_vector_of_bytes_is_never_read_as_ids(create):
    pixels = np.random.default_rng(0).integers(0, 100, (100, 6), np.uint8)
    items, vector = create(6), pixels[7]
    items.upsert(range(100), pixels)
    expected = items.search(pixels[0], relevant=vector.astype(float)).ids
    for given in (vector, list(vector), [vector.astype(int)], [vector.tolist()]):
        assert items.search(pixels[0], relevant=given).ids == expected
    session = items.start_session(vector)
    for unclear in (np.array([0, 0, 3, 0, 9, 1]), [0, 0, 3, 0, 9, 1]):
        with pytest.raises(InvalidArgumentError, match="could be ids or one vector"):
            session.feedback(unclear)


def test_integer_ids_may_be_as_many_as_the_dimensions(create):
    items = create(4)
    items.upsert(range(-4, 16), np.random.default_rng(0).normal(size=(20, 4)))
    session = items.start_session(like=np.array([9, 9, 10, 11]))
    assert {mark.id for mark in session.marks().examples} == {"9", "10", "11"}
    session.feedback(np.array([1, 2, 3, 4]), np.array([-1, -2, 5, 6]))
    assert state(session)[2:] == ({"1", "2", "3", "4"}, {"-1", "-2", "5", "6"})
    session.feedback(withdraw=np.array([1, 1, 2, -1]))
    session.feedback(withdraw=np.array([3, 5], np.uint8))
    assert state(session)[2:] == ({"4"}, {"-2", "6"})


def test_no_kind_of_example_vanishes_from_the_pages(items):
    other = int(np.argmax(LABELS[0] != LABELS))
    session = items.start_session([VECTORS[LABELS[row] == LABELS].mean(0) for row in (0, other)])
    for _ in range(3):
        page = session.feedback(judge(session.page.ids)[0], only_unseen=True)
        assert {LABELS[0], LABELS[other]} <= {hit.payload["label"] for hit in page}


def test_scroll_streams_what_is_relevant_and_takes_the_users_word(items):
    far = items.search(QUERY, 400).ids[-1]
    session = items.start_session(QUERY, where={"row": {"$gte": 10}})
    near, *good = session.page.ids[:6]
    session.feedback([*good, far, 1], [near])
    ranked = items.search(QUERY, 400, relevant=[*good, far, 1], irrelevant=[near])
    for bound in (0, 0.6, 1):
        passing = [hit.id for hit in ranked if hit.relevance >= bound and int(hit.id) >= 10]
        streamed = [hit.id for hit in session.scroll(bound)]
        assert sorted(streamed) == sorted([*passing, *good, far])
    with pytest.raises(InvalidArgumentError, match="min_relevance"):
        list(session.scroll(1.5))


def test_a_session_outlives_deletes_replacements_and_a_build(create, items):
    changing = filled(create)
    session, steady = changing.start_session(like=0), items.start_session(like=0)
    marks = judge(session.page.ids)
    shown = session.feedback(*marks).ids
    steady.feedback(*marks)
    changing.delete([0, marks[0][0], shown[0]])
    changing.upsert([marks[0][1]], [VECTORS[0] * 9])
    changing.build_index()
    assert state(session)[1] == shown[1:]
    assert session.feedback([shown[0]], only_unseen=True).ids == steady.more().ids
    session.feedback(irrelevant=marks[0][:1])
    assert marks[0][0] in state(session)[3]
    changing.delete(range(400))
    assert session.feedback([QUERY]).ids == session.undo().ids == list(session.scroll()) == []


def test_a_session_can_start_before_there_are_items(create):
    empty = create(12)
    session = empty.start_session(QUERY)
    assert session.page.ids == session.feedback([VECTORS[1]]).ids == []
    empty.upsert(["a"], [VECTORS[2]])
    assert session.more().ids == ["a"]


def test_closed_expired_and_orphaned_sessions_are_not_found(items, create, nf):
    doomed = create(12)
    closed, expired = items.start_session(QUERY), items.start_session(QUERY, ttl=0.01)
    orphaned = doomed.start_session(QUERY, ttl=None)
    assert (closed.ttl, orphaned.ttl, len(closed.id.split("-")[-1])) == (7 * 24 * 3600, None, 32)
    closed.close()
    closed.close()
    nf.drop_collection(doomed.name)
    time.sleep(0.02)
    for session in (closed, expired, orphaned):
        for call in (session.more, session.marks, session.undo, session.evaluate):
            with pytest.raises(NotFoundError):
                call()


@pytest.mark.parametrize(
    ("marks", "error", "message"),
    [
        ({"relevant": [5, "nobody"]}, NotFoundError, 'has no item "nobody"'),
        ({"relevant": [5, 6], "irrelevant": [6]}, InvalidArgumentError, "marked in two ways"),
        ({"relevant": [5], "withdraw": [5]}, InvalidArgumentError, r'withdrawn mark 0 \("5"\)'),
        (
            {"relevant": [5], "irrelevant": [6, 7, QUERY[:11]]},
            InvalidArgumentError,
            "irrelevant mark 2 has 11 values",
        ),
        (
            {"relevant": [5, Mark("x", QUERY * np.nan)]},
            InvalidArgumentError,
            r'relevant mark 1 \("x"\) has nan at position 0',
        ),
        ({"relevant": [Mark("x" * 2000, QUERY)]}, InvalidArgumentError, "1 to 1024 bytes"),
        ({"relevant": [QUERY + row for row in range(2000)]}, InvalidArgumentError, "of marks"),
        ({"relevant": [5], "request_id": "x" * 2000}, InvalidArgumentError, "request_id"),
    ],
)
def test_bad_feedback_is_refused_and_changes_nothing(items, marks, error, message):
    session = items.start_session(QUERY, relevant=[1])
    before = state(session)
    with pytest.raises(error, match=message):
        session.feedback(**marks)
    assert state(session) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vector": None}, "example"),
        ({"request_id": "1"}, "length of request_id"),
        ({"vector": [QUERY, QUERY[:3]]}, "example 1 has 3 values"),
        ({"like": range(101)}, "number of examples"),
        ({"k": 1001}, "k is 1001"),
        ({"ttl": 0}, "ttl"),
        ({"ttl": float("nan")}, "ttl"),
        ({"method": "svm"}, "use one of aqk"),
        ({"sigma": 1.0}, "has no sigma"),
        ({"max_distance": 1.0}, "max_distance"),
        ({"offset": 5}, "offset"),
    ],
)
def test_a_bad_start_is_refused(items, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        items.start_session(**{"vector": QUERY} | options)
