"""Lost replies, calls that hang, and several users of one session."""

import pytest
from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    asked,
    at_round,
    begin,
    button,
    click,
    holding,
    ids,
    marked,
    on_server,
    press,
    reload,
    to_pane,
    visit,
)


def lose_reply(page, call):
    """The server gets the next such call and acts on it, but the page never hears of that."""

    def lose(route):
        assert route.fetch().ok
        route.abort()

    page.route(f"**/{call}", lose, times=1)


def expect_no_answer(page):
    expect(page.locator(".banner.failed")).to_contain_text("The server did not answer")


def test_a_call_that_never_arrives_loses_no_marks(page, nf, digits):
    session = begin(page, digits, "3")
    page.route("**/Feedback", lambda route: route.abort(), times=1)
    press(page, "r", "Enter")
    expect_no_answer(page)
    press(page, "x", "Enter")
    expect(page.locator(".banner")).to_have_count(0)
    assert on_server(nf, session) == (1, {session.page.ids[0]}, {session.page.ids[1]})


@pytest.mark.parametrize("call", ["Feedback", "GetSession"])
def test_a_retry_after_a_lost_reply_acts_once(page, nf, digits, call):
    session = begin(page, digits, "3")
    lose_reply(page, call)
    press(page, "r", "Enter")
    expect_no_answer(page)
    click(button(page, "Try again"))
    at_round(page, 2)
    expect(page.locator(".banner")).to_have_count(0)
    assert on_server(nf, session) == (1, {session.page.ids[0]}, set())


def test_a_start_that_is_tried_again_makes_one_session(page, nf):
    items = holding(nf, "started-once", {name: {} for name in "abcd"})
    visit(page, collection=items.name)
    lose_reply(page, "StartSession")
    press(page, "s")
    expect_no_answer(page)
    click(button(page, "Try again"))
    at_round(page, 1)
    assert len(items.sessions()) == 1


def test_marks_added_after_a_lost_reply_stay_unsent(page, nf, digits):
    session = begin(page, digits, "3")
    a, b = session.page.ids[:2]
    lose_reply(page, "Feedback")
    press(page, "r", "Enter", "x", "Enter")
    expect(page.locator(".banner")).to_contain_text("The session had moved on")
    assert on_server(nf, session) == (1, {a}, set())
    click(button(page, "Send 1 mark"))
    assert on_server(nf, session) == (2, {a}, {b})


def test_a_mark_undone_after_a_lost_reply_stays_undone(page, nf, digits):
    session = begin(page, digits, "3")
    a, b = session.page.ids[:2]
    lose_reply(page, "Feedback")
    press(page, "r", "r", "Enter", "u", "Enter")
    assert on_server(nf, session) == (1, {a, b}, set())
    expect(page.locator(".to-marks")).to_have_text("Marks 1")
    click(button(page, "Send 1 mark"))
    assert on_server(nf, session) == (2, {a}, set())


@pytest.mark.parametrize("key", ["u", "Enter", None])
def test_an_undo_whose_reply_is_lost_acts_once_and_keeps_the_marks(page, nf, digits, key):
    session = begin(page, digits, "3")
    press(page, "r", "Enter")
    rejected = ids(page)[0]
    lose_reply(page, "Undo")
    press(page, "x", "Enter", "u")
    expect_no_answer(page)
    press(page, key) if key else reload(page)
    at_round(page, 2)
    assert marked(page) == ([], [rejected])
    assert on_server(nf, session) == (1, {session.page.ids[0]}, set())


def test_a_call_that_hangs_says_so_and_can_be_given_up(page, nf, digits):
    session = begin(page, digits, "3")
    held = []
    page.route("**/Feedback", lambda route: held.append(route), times=1)
    press(page, "r")
    page.keyboard.press("Enter")
    expect(page.locator(".banner")).to_contain_text("Still waiting for the server")
    click(button(page, "Stop waiting"))
    click(button(page, "Try again"))
    assert on_server(nf, session) == (1, {session.page.ids[0]}, set())


def test_two_tabs_show_each_others_work_and_ask_before_undoing_it(page, other, nf, digits):
    session = begin(page, digits, "8")
    a, b = session.page.ids[:2]
    visit(other, session=session.id)
    press(page, "r")
    expect(button(other, "Send 1 mark")).to_be_visible()
    press(other, "ArrowRight", "x", "Enter")
    at_round(page, 2)
    assert ids(page) == ids(other)

    with asked(page, accept=False):
        press(page, "u")
    assert on_server(nf, session) == (1, {a}, {b})
    with asked(page, accept=True):
        press(page, "u")
    at_round(other, 1)
    assert marked(page) == marked(other) == ([a], [b])


def test_a_duplicated_tab_is_another_tab(page, nf, digits):
    session = begin(page, digits, "8")
    with page.expect_popup() as opened:  # As with "Duplicate", it gets a copy of session storage.
        page.evaluate("void window.open(location.href)")
    with opened.value as twin:
        at_round(twin, 1)
        press(twin, "r", "Enter")
    at_round(page, 2)
    with asked(page, accept=False):
        press(page, "u")
    assert on_server(nf, session) == (1, {session.page.ids[0]}, set())


def test_the_list_takes_in_marks_from_another_tab_and_from_redo(page, other, digits):
    session = begin(page, digits, "8")
    listed = other.locator(".card .id")
    visit(other, session=session.id, pane="marks")
    press(page, "r", "x")
    expect(listed).to_have_text(session.page.ids[:2])

    press(page, "u")
    to_pane(page, "Marks")
    press(page, "y")
    assert ids(page) == session.page.ids[:2]
    expect(page.locator(".banner")).to_have_count(0)


def test_an_undo_is_refused_when_a_program_has_replaced_the_round(page, nf, digits):
    session = begin(page, digits, "8")
    press(page, "r", "Enter")
    session.undo()
    theirs = session.feedback(irrelevant=["5"])
    press(page, "u")
    expect(page.locator(".banner")).to_contain_text("The session had moved on")
    assert ids(page) == theirs.ids
    assert on_server(nf, session) == (1, set(), {"5"})


def test_a_programs_round_is_not_taken_for_one_that_never_arrived(page, nf, digits):
    session = begin(page, digits, "8")
    page.route("**/Feedback", lambda route: route.abort(), times=1)
    press(page, "Enter")
    expect_no_answer(page)
    session.feedback(irrelevant=["5"])
    reload(page)
    at_round(page, 2)
    with asked(page, accept=False):
        press(page, "u")
    assert on_server(nf, session) == (1, set(), {"5"})


def test_a_mark_on_an_item_that_was_deleted_does_not_stay_unsent(page, nf):
    items = holding(nf, "shrinking", {name: {} for name in "abcd"})
    session = begin(page, items, "a")
    press(page, "r")
    items.delete(session.page.ids[:1])
    press(page, "Enter")
    expect(button(page, "Next page")).to_be_visible()
