import pytest

from tests.server.services.test_sessions import LABELS, filled, judge, state


@pytest.fixture(scope="module")
def items(create):
    return filled(create)


def ids(ran):
    return [hit["id"] for hit in ran.json["hits"]]


def test_a_session_is_played_as_through_the_client(nearfold, items, nf):
    started = nearfold(
        "session",
        "start",
        items.name,
        "--like",
        0,
        "--k",
        5,
        "--where",
        '{"row": {"$lt": 99}}',
        "--json",
    )
    own, session = (
        items.start_session(like=0, k=5, where={"row": {"$lt": 99}}),
        started.json["session"],
    )
    assert ids(started) == own.page.ids
    steps = [
        (["mark", "--relevant", 1, "--irrelevant", 2], lambda: own.feedback([1], [2])),
        (["more"], own.more),
        (
            ["mark", "--withdraw", 1, "--keep-page"],
            lambda: own.feedback(withdraw=1, keep_page=True),
        ),
        (["undo", "--expected-version", 3], own.undo),
        (["sample", "--size", 9, "--seed", 1], lambda: own.sample(9, seed=1)),
        (["show"], lambda: own.page),
    ]
    for (command, *flags), call in steps:
        assert ids(nearfold("session", command, session, *flags, "--json")) == call().ids
    assert state(nf.session(session)) == state(own)
    assert "Round 3, version 5: a sample" in nearfold("session", "show", session).out
    assert "not the expected 3" in nearfold("session", "more", session, "--expected-version", 3).err


def test_rejecting_the_rest_of_a_sample_spares_its_marks_and_tells_what_remains(nearfold, items):
    session = items.start_session(like=0)
    assert "Between 0 and 399 more remain" in nearfold("session", "remaining", session.id).out
    good, _ = judge(session.sample(400).ids)
    session.feedback(good[1:], keep_page=True)
    nearfold("session", "mark", session.id, "--relevant", good[0], "--reject-rest")
    left = nearfold("session", "remaining", session.id, "--json").json
    assert (left["found"], left["high"]) == ((LABELS[0] == LABELS).sum(), 0)
    assert "About 0 more remain" in nearfold("session", "remaining", session.id).out


def test_sessions_are_listed_until_they_are_closed(nearfold, create):
    own = filled(create)
    session = own.start_session(like=7, relevant=[1])
    listed = nearfold("session", "list", own.name).out
    assert listed.startswith(f"{session.id}\n  from '7' at 2")
    assert nearfold("session", "list", own.name, "--json").json["sessions"][0]["relevant"] == 1
    assert nearfold("session", "close", session.id).status == 0
    assert nearfold("session", "list", own.name).out == "There are no sessions.\n"
    assert "no session with that id" in nearfold("session", "show", session.id).err
