"""Every call on a session that starts from words, alone or with a vector."""

import numpy as np
import pytest

from nearfold.client import InvalidArgumentError
from nearfold.v1.maps_pb2 import MapSessionRequest
from nearfold.v1.maps_pb2_grpc import MapServiceStub
from tests.server.services.test_sessions import LABELS, QUERY, VECTORS, filled, judge, state
from tests.server.wire import connect

pytestmark = pytest.mark.sharded_too

WORD = f"kind{LABELS[0]}"
each_start = pytest.mark.parametrize("vector", [None, QUERY], ids=["words", "both"])


@pytest.fixture(scope="module")
def items(create):
    """Every other item names its class."""
    made = create(12, text_fields=["text"])
    texts = [f"thing {'' if row % 2 else 'kind'}{label}" for row, label in enumerate(LABELS)]
    made.upsert(range(len(VECTORS)), VECTORS, [{"text": text} for text in texts])
    return made


def mapped(server, session):
    with connect(server) as channel:
        points = MapServiceStub(channel).MapSession(MapSessionRequest(session=session.id)).points
    return [point.id for point in points if point.id]


@each_start
def test_it_is_resumed_played_and_undone_like_any_other(items, nf, server, vector):
    started = items.start_session(vector, text=WORD)
    first = started.page
    assert first.ids == items.search(vector, 20, text=WORD).ids
    session = nf.session(started.id)
    assert session.text == items.sessions()[0].text == WORD
    assert mapped(server, session) == first.ids
    assert session.evaluate().results.accuracy == 1
    assert len(session.feedback(first.ids[:3], first.ids[3:4])) == 20
    assert state(session)[2:] == (set(first.ids[:3]), {first.ids[3]})
    assert session.evaluate().results.accuracy == 1
    again = session.undo()
    assert (again.ids, again.relevance.tolist()) == (first.ids, first.relevance.tolist())
    assert again.distances == pytest.approx(first.distances, nan_ok=True)
    assert np.isnan(again.distances).tolist() == [vector is None] * 20


@each_start
def test_samples_and_scrolls_reach_the_items_that_lack_the_words(items, vector):
    session = items.start_session(vector, text=WORD)
    assert len(list(session.scroll(0))) == 400
    good, bad = judge(session.sample(400).ids)
    session.feedback(good, bad)
    left = session.remaining()
    assert (left.found, left.high) == ((LABELS[0] == LABELS).sum(), 0)
    assert sorted(hit.id for hit in session.scroll()) == sorted(good)


def test_words_that_no_item_has_give_an_empty_page_that_marks_can_fill(items, server):
    session = items.start_session(text="nothing")
    assert session.page.ids == mapped(server, session) == session.more().ids == []
    assert len(session.feedback([0])) == 20
    assert mapped(server, session) == ["0", *session.page.ids]


def test_text_needs_text_fields(create):
    with pytest.raises(InvalidArgumentError, match="no text_fields"):
        filled(create).start_session(QUERY, text=WORD)


def test_the_marks_outlast_the_text_fields_that_the_session_began_with(create):
    changing = filled(create)
    changing.configure(text_fields=["label"])
    session = changing.start_session(text=str(LABELS[0]))
    session.feedback([1], [2])
    changing.configure(text_fields=None)
    assert state(session)[2:] == ({"1"}, {"2"})
    with pytest.raises(InvalidArgumentError, match="no text_fields"):
        session.more()
