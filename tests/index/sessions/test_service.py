from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nearfold.index.errors import NotFoundError
from nearfold.index.feedback import Method
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.kernels.metric import Metric
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search_from
from nearfold.index.storage import session_store as stored_sessions
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings
from tests.reference import clustered

OPTIONS = SearchOptions(k=6)


@pytest.fixture
def collection(database):
    """Rows 60 to 119 repeat rows 0 to 59."""
    made = database.create("c", Settings(dim=8, metric=Metric.L2))
    vectors, _ = clustered(60, dim=8, classes=4)
    made.upsert(list(map(str, range(120))), [*vectors, *vectors])
    return made


@pytest.fixture
def start(database, collection):
    def started(examples=("0",), marks=(), **more):
        options = {"method": Method(), "options": OPTIONS, "include": Include()} | more
        return database.sessions.start(collection, list(map(Mark, examples)), marks, **options)

    return started


_rounds = st.dictionaries(st.integers(1, 8).map(str), st.sampled_from([True, False, None]))


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_rounds | st.just("undo"), max_size=8))
def test_any_history_gives_the_page_of_the_marks_that_it_leaves(database, collection, start, steps):
    session, history = start(), [{}]
    for step in steps:
        if step != "undo":
            marks = [Mark(item, None, relevant) for item, relevant in step.items()]
            session = database.sessions.feedback(session.id, marks)
            history.append(history[-1] | step)
        elif len(history) > 1:
            session = database.sessions.undo(session.id)
            history.pop()
    left = {item: relevant for item, relevant in history[-1].items() if relevant is not None}
    assert {mark.id: mark.relevant for mark in session.marks} == left
    marks = [Mark(item, None, relevant) for item, relevant in left.items()]
    expected = search_from(collection, Mark("0"), marks, Method(), OPTIONS, Include())
    assert session.page.items.ids == expected.items.ids


def test_marks_that_are_sent_again_are_stored_once(database, start):
    session = start(marks=[Mark("1")])
    database.sessions.feedback(session.id, [Mark("1"), Mark("2")])
    rounds = database.sessions.store.load(session.id)[0].rounds
    assert [[mark.id for mark in played.marks] for played in rounds] == [["1"], ["2"]]


def test_a_drop_just_before_a_session_is_stored_refuses_it(database, start, monkeypatch):
    def drop_and_create(*arguments):
        database.drop("c")
        return create(*arguments)

    create = database.session_store.create
    monkeypatch.setattr(database.session_store, "create", drop_and_create)
    with pytest.raises(NotFoundError, match="dropped"):
        start(ttl=None)
    assert database.session_store.count() == 0


def test_a_drop_while_a_session_is_being_stored_removes_it(database, start, monkeypatch):
    def drop_and_insert(*arguments):
        wait([pool.submit(database.drop, "c")], timeout=0.5)  # It must wait for this commit.
        insert(*arguments)

    insert = stored_sessions._insert_round
    monkeypatch.setattr(stored_sessions, "_insert_round", drop_and_insert)
    with ThreadPoolExecutor() as pool:
        start(ttl=None)
    assert not database.catalog.entries()
    assert database.session_store.count() == 0


def test_use_puts_off_expiry_and_idleness_brings_it(database, start, monkeypatch):
    sessions, clock = database.sessions, SimpleNamespace(now=0)
    monkeypatch.setattr(stored_sessions, "time", SimpleNamespace(time=lambda: clock.now))
    used, lasting = start(ttl=10), start(ttl=None)
    for use in (sessions.get, lambda name: sessions.feedback(name, []), sessions.get):
        clock.now += 9
        use(used.id)
    clock.now += 10
    with pytest.raises(NotFoundError):
        sessions.get(used.id)
    sessions.store.remove_expired()
    assert sessions.store.count() == 1
    assert sessions.get(lasting.id).round == 0


def test_the_token_of_an_expired_session_starts_a_new_one(database, start, monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(stored_sessions, "time", SimpleNamespace(time=lambda: clock.now))
    database.sessions.feedback(start(ttl=10, token="t").id, [Mark("1")])
    assert start(ttl=10, token="t").round == 1
    clock.now += 10
    assert start(ttl=10, token="t").round == 0
    assert database.sessions.get("t").marks == []
    assert database.session_store.count() == 1


@pytest.mark.parametrize("marks", [[], [Mark("1"), Mark("2", None, False)]])
def test_a_page_is_judged_by_what_it_misses_and_by_its_order(database, start, marks):
    with database.sessions.open(start(marks=marks).id) as (_, state):
        searcher, model = state.reader.searcher(state.page_options()), state.retriever().model
    ranking = model.page(CandidateSource(searcher), 120, 1.0).slots

    def measures(page):
        return [float(each[0]) for each in vars(compare_page(searcher, model, page)).values()]

    page, twins = ranking[:6], (ranking[:6] + 60) % 120
    assert measures(page) == [1, 1, 0]
    twins[~searcher.allowed.contains(twins)] = page[~searcher.allowed.contains(twins)]
    assert measures(twins) == [1, 1, 0]
    assert measures(page[::-1].copy())[2] > 0.5
    assert measures(ranking[[0, 1, 2, -1, -2, -3]]) == pytest.approx([0.5, 15 / 21, 0])


def test_a_page_that_drops_an_examples_share_is_not_taken_for_right(database, start):
    marks = [Mark(item) for item in start(options=SearchOptions(k=12)).page.items.ids]
    rejected = start(["5"], options=SearchOptions(k=24)).page.items.ids
    marks += [Mark(item, None, False) for item in rejected if Mark(item) not in marks]
    with database.sessions.open(start(("0", "5"), marks).id) as (_, state):
        searcher, model = state.reader.searcher(state.page_options()), state.retriever().model
    page = model.page(CandidateSource(searcher), 20, 1.0).slots
    by_score = searcher.allowed.slots[
        model.score(searcher.rows.vectors[searcher.allowed.slots])[0].argsort()[:20]
    ]
    assert compare_page(searcher, model, page).accuracy == 1
    assert compare_page(searcher, model, by_score).accuracy < 1
