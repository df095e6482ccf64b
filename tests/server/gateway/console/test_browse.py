"""Browsing: pages, the place in them, words, ids and facets."""

import re

from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    DIGITS,
    at_round,
    back,
    button,
    click,
    double_click,
    ids,
    press,
    reload,
    route_of,
    visit,
)


def test_browsing_pages_through_pictures_or_text(page, digits):
    visit(page, collection="digits")
    expect(page.locator(".summary")).to_contain_text("400 items")
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 10)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".card")).to_have_count(192)
    assert ids(page) == sorted(map(str, range(DIGITS)))[:192]
    page.get_by_role("link", name="Text").click()
    expect(page.locator(".card img").first).to_be_hidden()


def test_a_reload_and_back_return_to_the_same_place(page, digits):
    visit(page, collection="digits", where="label != 0")
    click(button(page, "Show more"))
    card = page.locator(".card").nth(150)
    click(card.get_by_label("Show payload"))
    press(page, "Escape")
    place = """() => [document.querySelectorAll(".card").length, scrollY,
        document.activeElement.dataset.id]"""
    before = page.evaluate(place)
    assert before[0] == 192
    assert before[1] > 1000

    reload(page)
    assert page.evaluate(place) == before
    press(page, "Enter")
    at_round(page, 1)
    back(page)
    assert page.evaluate(place) == before
    press(page, "3", "1")
    assert page.evaluate(place) == before


def test_a_double_click_on_show_more_only_shows_more(page, digits):
    visit(page, collection="digits", where="label != 1")
    double_click(button(page, "Show more"))
    assert "session" not in route_of(page)
    assert len(ids(page)) == 192


def test_words_are_searched_under_the_filter(page, notes, digits):
    visit(page, collection="digits")
    expect(page.get_by_label("Search for words")).to_have_count(0)
    visit(page, collection="notes")
    page.get_by_label("Search for words").fill("shock wave")
    press(page, "Enter")
    click(button(page, "Show more"))
    assert ids(page) == notes.search(text="shock wave", k=200).ids
    expect(button(page, "Show more")).to_be_hidden()

    page.get_by_label("Filter").fill("year = 2001")
    press(page, "Enter")
    where = {"year": 2001}
    assert ids(page) == notes.search(text="shock wave", where=where, k=96).ids

    visit(page, collection="notes", text="zebra")
    expect(page.get_by_text("No item has any of these words")).to_be_visible()


def test_enter_in_either_box_applies_both_the_words_and_the_filter(page, notes):
    visit(page, collection="notes")
    words, where = page.get_by_label("Search for words"), page.get_by_label("Filter")
    words.fill("heat")
    where.fill("year = 2001")
    press(page, "Enter")
    assert ids(page) == notes.search(text="heat", where={"year": 2001}, k=96).ids

    where.fill("id = n002")
    words.fill("shock")
    press(page, "Enter")
    assert route_of(page) == {"collection": "notes", "text": "shock", "where": "id = n002"}
    expect(page.get_by_text("No item under this filter has any of these words")).to_be_visible()


def test_a_session_starts_from_the_words_and_goes_on_from_marks(page, notes):
    visit(page, collection="notes", text="shock wave", where="year = 2001")
    click(button(page, "Start a session from these words"))
    twin = notes.start_session(text="shock wave", where={"year": 2001}, k=24)
    assert ids(page) == twin.page.ids
    expect(page.locator(".query q")).to_have_text("shock wave")
    expect(page.locator(".map .note")).to_contain_text("stress")
    press(page, "r", "Enter")
    assert ids(page) == twin.feedback(relevant=twin.page.ids[:1]).ids
    press(page, "4")
    expect(page.locator(".recent .caption")).to_have_text("shock wave")


def test_an_id_leads_to_its_item(page, digits):
    visit(page, collection="digits")
    page.get_by_label("Item id").fill("nobody")
    press(page, "Enter")
    expect(page.get_by_text('No item has the id "nobody"')).to_be_visible()
    page.get_by_label("Item id").fill("399")
    press(page, "Enter")
    assert ids(page) == ["399"]
    press(page, "Enter")
    expect(page.locator(".query .id")).to_have_text("399")


def test_facets_count_values_and_put_them_in_and_out_of_the_filter(page, notes):
    either = "id = n000 or id = n001, n003"
    visit(page, collection="notes", where=either)
    years = page.locator("[data-path=year] a")
    expect(years).to_have_text([re.compile(r"2001\s*2"), re.compile(r"2000\s*1")])
    click(years.first)
    assert ids(page) == ["n001", "n003"]
    click(page.locator("[data-path=year] a[aria-current]"))
    assert ids(page) == ["n000", "n001", "n003"]
