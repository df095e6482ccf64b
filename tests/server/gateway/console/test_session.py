"""Marking, sending and undoing in one tab."""

from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    asked,
    at_round,
    back,
    begin,
    button,
    click,
    double_click,
    holding,
    ids,
    marked,
    on_server,
    press,
    reload,
    route_of,
    settled,
    to_pane,
    visit,
)


def test_a_session_by_keyboard_shows_the_servers_pages_and_survives_a_reload(page, digits):
    visit(page, collection="digits")
    press(page, "ArrowRight", "Enter")
    at_round(page, 1)
    twin = digits.start_session(like="1", k=24)
    first = twin.page.ids
    assert ids(page) == first

    press(page, "r", "x", "ArrowRight", "r", "r", "u")
    reload(page)
    expect(page.get_by_role("button", name="Send 3 marks")).to_be_visible()
    settled(page)
    press(page, "Enter")
    at_round(page, 2)
    second = twin.feedback(relevant=[first[0], first[3]], irrelevant=[first[1]]).ids
    assert ids(page) == second

    reload(page)
    at_round(page, 2)
    assert ids(page) == second
    expect(page.locator(".to-marks")).to_have_text("Marks 3")

    press(page, "m")
    at_round(page, 3)
    assert ids(page) == twin.more().ids


def test_unsent_marks_outlast_every_way_of_leaving(page, digits, notes):
    session = begin(page, digits, "2")
    press(page, "r", "x", "r")
    before = marked(page)

    press(page, "s", "x")
    assert route_of(page)["session"] != session.id
    back(page)
    assert marked(page) == before

    click(page.get_by_role("link", name="Nearfold"))
    press(page, "2")
    assert marked(page) == before

    page.get_by_label("Collection").select_option("notes")
    settled(page)
    click(page.get_by_role("link", name="Recent"))
    expect(page.locator(".recent .unsent")).to_have_text(["3 unsent marks", "1 unsent mark"])
    click(page.locator(".recent a").first)
    assert marked(page) == before


def test_end_asks_before_it_discards_even_unsent_marks(page, digits):
    begin(page, digits, "2")
    press(page, "r")
    with asked(page, accept=False) as questions:
        click(button(page, "End session"))
    assert "discard its 1 mark" in questions[0]
    expect(button(page, "Send 1 mark")).to_be_visible()
    with asked(page, accept=True):
        click(button(page, "End session"))
    expect(page.locator(".summary")).to_be_visible()
    back(page)
    expect(page.get_by_text("This session has ended or expired")).to_be_visible()


def test_undo_reverses_the_last_action_and_redo_repeats_it(page, digits):
    a, b, *_ = begin(page, digits, "3").page.ids
    expect(button(page, "Undo")).to_be_disabled()
    press(page, "r", "r")
    click(page.locator(".face").first)
    assert marked(page) == ([b], [])
    press(page, "u")
    assert marked(page) == ([a, b], [])
    press(page, "x", "u", "u")
    assert marked(page) == ([a], [])
    press(page, "y", "y")
    assert marked(page) == ([b], [a])


def test_each_undo_goes_back_a_round_and_gives_its_marks_back(page, nf, digits):
    session = begin(page, digits, "5")
    first = ids(page)
    press(page, "r", "x", "r", "Enter")
    second = ids(page)
    press(page, "x", "r", "Enter", "u")
    assert (ids(page), marked(page)) == (second, ([second[1]], [second[0]]))
    press(page, "u")
    assert (ids(page), marked(page)) == (first, ([first[0], first[2]], [first[1]]))
    assert on_server(nf, session) == (0, set(), set())

    click(button(page, "Redo"))
    click(button(page, "Relevant").nth(1))
    press(page, "Enter")
    assert on_server(nf, session) == (1, {*first[:3], second[1]}, {second[0]})


def test_a_double_click_on_send_is_one_round(page, nf, digits):
    session = begin(page, digits, "4")
    press(page, "r")
    double_click(button(page, "Send 1 mark"))
    assert on_server(nf, session) == (1, {session.page.ids[0]}, set())


def test_one_key_too_many_leaves_the_last_card_marked(page, digits):
    first, last = begin(page, digits, "4", k=2).page.ids
    press(page, "x", "r", "r")
    assert marked(page) == ([last], [first])
    press(page, "w")
    assert marked(page) == ([], [first])


def test_selecting_a_cards_text_does_not_mark_it(page, notes):
    begin(page, notes, "n000")
    caption = page.locator(".card .caption").first
    box = caption.bounding_box()
    page.mouse.move(box["x"] + 2, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 90, box["y"] + 8)
    page.mouse.up()
    assert page.evaluate("String(getSelection())").startswith("A note")
    assert marked(page) == ([], [])

    page.locator(".card .caption").nth(1).dblclick(position={"x": 25, "y": 8})
    assert page.evaluate("String(getSelection())") == "note"
    assert marked(page) == ([], [])
    expect(button(page, "Redo")).to_be_disabled()


def test_enter_after_closing_a_payload_sends_the_marks(page, digits):
    begin(page, digits, "6")
    for number, opener in enumerate((".card .about", "button.example"), start=2):
        press(page, "r")
        click(page.locator(opener).first)
        click(button(page, "Close"))
        press(page, "Enter")
        expect(page.locator("#details")).to_be_hidden()
        at_round(page, number)


def test_no_more_items_is_said_only_when_none_is_unmarked(page, nf):
    begin(page, holding(nf, "few", {name: {} for name in "abcd"}), "a")
    unmarked = ids(page)[1:]
    press(page, "r", "m")
    expect(page.locator(".notice")).to_contain_text("2 unmarked items")
    click(button(page, "Show unmarked items"))
    assert sorted(ids(page)) == sorted(unmarked)
    press(page, "x", "x", "Enter")
    expect(page.get_by_text("No more items")).to_be_visible()


def test_a_programs_session_shows_payloads_and_its_filter(page, digits):
    session = digits.start_session(like="3", where={"label": "3"}, with_payloads=False)
    visit(page, session=session.id)
    assert set(page.locator(".card .caption").all_inner_texts()) == {"3"}
    expect(page.locator(".query")).to_contain_text('Only items where label = "3"')
    press(page, "s")
    expect(page.locator(".query")).to_contain_text('Only items where label = "3"')


def test_a_sample_is_marked_to_learn_what_remains(page, nf, digits):
    session = begin(page, digits, "0")
    press(page, "r")
    to_pane(page, "Remaining")
    click(button(page, "Draw a sample"))
    labels = page.locator(".card .caption").all_inner_texts()
    keys = ["r" if label == "0" else "x" for label in labels]
    press(page, *keys[:3], "Enter")
    expect(page.locator(".estimate")).to_contain_text("3 marked, 93 to go")
    page.keyboard.type("".join(keys[3:]))
    press(page, "Enter")

    left = nf.session(session.id).remaining()
    assert left.found == 2 + labels.count("0")
    expect(page.locator(".estimate h2")).to_have_text(
        f"{left.found} found. About {int(left.estimate + 0.5)} still unfound"
        f" (90% interval: {left.low} to {left.high})."
    )
    to_pane(page, "Hits")
    press(page, "Enter")
    assert len(ids(page)) == 12


def test_a_full_key_also_lists_the_sessions_of_others(page, other, nf):
    items = holding(nf, "shared", {name: {} for name in "abc"})
    session = items.start_session(like="b")
    visit(page, collection="shared", view="session")
    expect(page.get_by_text("No session yet")).to_be_visible()
    visit(other, collection="shared", view="recent")
    click(other.locator(".recent a"))
    assert ids(other) == session.page.ids
