"""Keeping track of sessions: their versions, their settings, their items, and the list of them."""

from datetime import UTC, datetime, timedelta

import grpc
import pytest

from nearfold.client import FailedPreconditionError, InvalidArgumentError
from nearfold.client.where import to_filter
from nearfold.v1 import sessions_pb2 as pb
from nearfold.v1.sessions_pb2_grpc import SessionServiceStub
from tests.server.services.test_sessions import QUERY, filled, judge, state
from tests.server.wire import connect

pytestmark = pytest.mark.sharded_too


@pytest.fixture(scope="module")
def items(create):
    return filled(create)


@pytest.fixture(scope="module")
def stub(server):
    with connect(server) as channel:
        yield SessionServiceStub(channel)


def pages(call, request):
    while True:
        yield (reply := call(request))
        if not reply.next_page_token:
            return
        request.page_token = reply.next_page_token


@pytest.mark.parametrize("call", ["feedback", "more", "undo", "sample"])
def test_a_call_is_refused_if_the_round_that_it_expects_was_replaced(items, nf, call):
    mine = items.start_session(QUERY)
    mine.feedback([1])
    other = nf.session(mine.id)
    other.undo()
    other.feedback([2])
    before = state(other)
    assert mine.round == other.round
    with pytest.raises(FailedPreconditionError, match=r"version 3 \(round 1\), not the expected 1"):
        getattr(mine, call)(expected_version=mine.version)
    assert state(mine) == before
    getattr(mine, call)(expected_version=mine.version)
    assert mine.version == nf.session(mine.id).version == 4


def test_a_retry_succeeds_though_its_first_try_moved_the_session_on(items):
    session = items.start_session(QUERY)
    tries = [session.feedback([1], expected_version=0, request_id="a").ids for _ in range(2)]
    assert (tries[0], session.round, session.version) == (tries[1], 1, 1)


def test_marks_can_change_while_the_page_stays(items):
    session = items.start_session(QUERY)
    session.feedback([1, 2], [3], only_unseen=True)
    before, page = state(session), session.page
    kept = session.feedback([3], withdraw=[1], keep_page=True)
    assert (kept.ids, kept.relevance.tolist()) == (page.ids, page.relevance.tolist())
    assert state(session) == (2, page.ids, {"2", "3"}, set())
    assert session.feedback().ids == items.search(QUERY, 20, relevant=[2, 3]).ids
    session.undo()
    session.undo()
    assert state(session) == before
    with pytest.raises(InvalidArgumentError, match="keep_page"):
        session.feedback(keep_page=True, only_unseen=True)
    with pytest.raises(InvalidArgumentError, match="number of marks"):
        session.feedback([QUERY + row for row in range(2000)], keep_page=True)


def test_what_a_session_was_started_with_is_read_back(items, stub):
    where = {
        "$or": [{"label": {"$in": [0, 1.5, None]}}, {"row": {"$gte": 300, "$lt": 2**63}}],
        "$not": {"a.b": True, "c": {"$exists": False}},
        "row": {"$exists": True, "$ne": "x", "$nin": [1, 2]},
    }
    settings = {"exclude": [9], "with_payloads": "row", "group_by": "a.b", "diversity": 0.5}
    session = items.start_session(
        QUERY, 7, like=3, where=where, method="pfrl", window=3, **settings
    )
    read = stub.GetSession(pb.GetSessionRequest(session=session.id, omit_vectors=True))
    options = read.options
    assert options.filter == to_filter(where)
    assert (options.k, options.exclude, options.group_by, options.diversity) == (
        7,
        ["9"],
        "a.b",
        0.5,
    )
    assert (read.parts.payload_fields, read.method.name, read.method.window) == (["row"], "pfrl", 3)
    assert [(each.id, each.HasField("vector")) for each in read.examples] == [
        ("", True),
        ("3", False),
    ]


@pytest.mark.parametrize("bound", [0, 0.3, 1])
def test_pages_of_items_hold_what_a_scroll_does_once(items, stub, bound):
    session = items.start_session(like=20, where={"row": {"$gte": 10}}, exclude=[11])
    session.feedback(*judge([*session.page.ids, *map(str, range(40, 60))]))
    request = pb.ListSessionItemsRequest(session=session.id, min_relevance=bound, page_size=7)
    hits = [reply.hits for reply in pages(stub.ListSessionItems, request)]
    assert {len(page.distances) for page in hits[:-1]} <= {7}
    listed = [row for page in hits for row in zip(page.items.ids, page.relevance, strict=True)]
    assert sorted(listed) == sorted((hit.id, hit.relevance) for hit in session.scroll(bound))
    assert listed


def test_marks_between_pages_of_items_cause_no_repeat_and_no_gap(items, stub):
    session, listed = items.start_session(QUERY), []
    request = pb.ListSessionItemsRequest(session=session.id, min_relevance=0, page_size=150)
    for reply in pages(stub.ListSessionItems, request):
        listed += reply.hits.items.ids
        session.feedback(session.page.ids)
    assert sorted(map(int, listed)) == list(range(400))


def test_a_collections_live_sessions_are_listed_newest_first(create, items, stub):
    own, began = filled(create), datetime.now(UTC)
    items.start_session(QUERY)
    own.start_session(QUERY, ttl=0.001)
    own.start_session(QUERY).close()
    started = [own.start_session(QUERY, ttl=None) for _ in range(4)]
    last = own.start_session(QUERY, like=[5, 6], relevant=[1, 2], ttl=3600)
    last.feedback([3], [4], withdraw=[1])

    first, *rest = own.sessions()
    assert (first.id, first.round, first.like) == (last.id, 1, ["5", "6"])
    assert (first.relevant, first.irrelevant, first.text) == (2, 1, None)
    assert began <= first.started <= first.expires - timedelta(hours=1) <= datetime.now(UTC)
    assert [(each.id, each.expires) for each in rest] == [(s.id, None) for s in started[::-1]]
    assert own.sessions()[0] == first  # Listing is no use of a session.
    paged = pages(stub.ListSessions, pb.ListSessionsRequest(collection=own.name, page_size=2))
    ids = [first.id, *(each.id for each in rest)]
    assert [[each.id for each in page.sessions] for page in paged] == [ids[:2], ids[2:4], ids[4:]]


@pytest.mark.parametrize(
    "fault",
    [{"page_size": 0}, {"page_size": 10_001}, {"page_token": "x"}, {"page_token": "9" * 30}],
)
def test_a_bad_page_is_refused(items, stub, fault):
    session = items.start_session(QUERY)
    for call, request in [
        (stub.ListSessions, pb.ListSessionsRequest(collection=items.name, **fault)),
        (stub.ListSessionItems, pb.ListSessionItemsRequest(session=session.id, **fault)),
    ]:
        with pytest.raises(grpc.RpcError, match=next(iter(fault))) as refusal:
            call(request)
        assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
