"""The filter box: what people type is read rightly, or they are told what is wrong."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    begin,
    button,
    click,
    holding,
    ids,
    press,
    visit,
)

PIECES = [*"a1,.\\'\"`“”()[]<=!&| \né", "not", "has", "in", "true", "000", "2024-3-1", "$id"]
AWKWARD = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@pytest.fixture(scope="module")
def shop(nf):
    hat = {"kind": "red hat", "size": 7, "taken": "2024-03-01T10:30:00Z", "sold": True}
    return holding(
        nf,
        "shop",
        {
            "7": {**hat, "year": 2020, "price": 0.5, "maker": "O'Brien"},
            "b": {"kind": "cap", "size": "7", "serial": 2**63 + 1, "sold": False, "price": None},
            "c": {"kind": "cap", "size": 9.5, "serial": 2**63 + 2, "box": {"w": -3}, "price": 3},
            "d": {"kind": "scarf", "taken": "2023-12-31", "price": 1000, "in stock": 1},
        },
    )


def apply(page, where):
    page.get_by_label("Filter").fill(where)
    press(page, "Enter")


def test_filters_select_what_they_say(page, shop):
    for where, expected in {
        "size = 7": "7b",
        'size = "7"': "b",
        'kind = "red hat", cap AND size > 7': "c",
        "sold = true or kind != cap and size = 1": "7",
        "not (has serial or taken < 2024-01-01)": "7",
        f"serial = {2**63 + 1}": "b",
        "box.w<=-3": "c",
        "kind != 'cap'": "7d",
        "kind = “red hat” || maker = O'Brien": "7",
        "sold = True": "7",
        "price = NULL": "b",
        "price is not None && price <> 3": "7d",
        "price = .5, +1e3": "7d",
        "price in [3,200] or size = 7,8": "7bc",
        "kind = [cap, scarf]": "bcd",
        "kind not in ('cap', 'scarf')": "7",
        "taken = 2024-3-1": "7",
        "taken >= '2023/12/31' and taken < 2024-03-01 9:00": "d",
        "id = 7": "7",
        "ID != 7, b": "cd",
        "`in stock` = 1": "d",
        "kind contains hats or kind starts with sc": "7d",
        "kind = sock": "",
    }.items():
        visit(page, collection="shop", where=where)
        assert "".join(ids(page)) == expected, where
    expect(page.get_by_text("No item matches this filter")).to_be_visible()


def test_a_faulty_filter_is_explained_and_can_be_mended(page, shop):
    visit(page, collection="shop")
    for where, complaint in {
        "size 3": "after size, not 3",
        "(size = 3": "needs a closing bracket",
        "kind = [cap, scarf": "needs a closing bracket",
        'kind = "red hat': 'The quote that opens "red hat is not closed',
        "kind = 'cap": "The quote that opens 'cap is not closed",
        "kind = red hat": "put a value with spaces or signs in quotes",
        "yaer = 2020": "No item has the field yaer. Did you mean year?",
        "Year != 2020": "No item has the field Year. Did you mean year?",
        "not has w": "Did you mean box.w?",
        "price = 1,000": "Write 1,000 without commas",
        "price != 1,200": "Write 1,200 without commas, or put a list in brackets",
        "price > 12,500.5": "Write 12,500 without commas",
        "price in [1,000]": "Write 1,000 without commas",
        "price != '3'": 'holds numbers, so it cannot be compared with the text "3"',
        "sold = yes": "holds true or false",
        "taken > 2023": "holds dates such as 2024-03-01",
        "taken = 2024-02-30": "holds dates such as 2024-03-01",
        "kind > cap": "only numbers and dates have an order",
        "id > 3": "An id can be compared only by = and !=",
        "taken > 2024-01-01T25:00": "date",  # This one is the server's.
    }.items():
        apply(page, where)
        assert complaint in page.locator(".notes .error").inner_text(), where
        assert not ids(page)
    apply(page, "kind = cap")
    expect(page.locator(".summary")).to_contain_text("2 of 4")


def test_a_value_that_no_item_has_is_named(page, shop):
    visit(page, collection="shop", where="kind != Cap")
    assert len(ids(page)) == 4
    expect(page.locator(".remark")).to_have_text("No item has kind = Cap. Did you mean cap?")
    for where, remarks in {
        "price != 0,5": ["No item has price = 0.", "No item has price = 5."],
        "size = 7, 9.50 or maker = true": ["No item has maker = true."],
        "id = 7, 8 or kind = ''": ["No item has id = 8.", 'No item has kind = "".'],
    }.items():
        visit(page, collection="shop", where=where)
        expect(page.locator(".remark")).to_have_text(remarks)


def test_a_sessions_filter_is_shown_in_words_that_select_the_same_items(page, shop):
    for where in (
        {"size": {"$in": ["7", 9.5]}, "$not": {"sold": False, "in stock": {"$exists": False}}},
        {"$or": [{"price": None}, {"taken": {"$gt": "2023-01-01", "$lt": "2024-01-01"}}]},
        {"kind": {"$nin": ["red hat", "true"], "$prefix": "c"}, "$id": ["b", "7"]},
    ):
        begin(page, shop, "7", where=where)
        visit(page, collection="shop", where=page.locator(".query code").inner_text())
        assert 0 < len(ids(page)) == shop.count(where=where) < 4, where
        assert shop.count(where={"$and": [where, {"$id": ids(page)}]}) == len(ids(page))


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=50, max_size=50))
def test_any_field_and_text_are_written_so_that_they_are_read_back(page, pairs):
    read_back = """async (pairs) => {
        const {format} = await import("./filter/format.js");
        const {parse} = await import("./filter/syntax.js");
        return pairs
            .map(([field, text]) => parse(format({field, equals: {text}})))
            .map(({field, values}) => [field.text, ...values.map(({text}) => text)]);
    }"""
    assert list(map(tuple, page.evaluate(read_back, list(map(list, pairs))))) == pairs


def test_field_names_are_completed_where_a_field_belongs(page, shop):
    visit(page, collection="shop")
    box, offers = page.get_by_label("Filter"), page.locator(".offers span")
    box.fill("kind = cap and s")
    expect(offers).to_have_text(["serial", "size", "sold", "in stock"])
    press(page, "ArrowUp", "Enter")
    expect(box).to_have_value('kind = cap and "in stock" ')
    box.fill("(YE")
    expect(offers).to_have_text(["year"])
    press(page, "Tab")
    expect(box).to_have_value("(year ")
    box.fill("kind = s")
    expect(offers).to_have_count(0)


def test_enter_reads_again_and_escape_shows_the_filter_in_force(page, nf):
    items = holding(nf, "growing", {"a": {"size": 1}})
    visit(page, collection="growing", where="colour = red")
    press(page, "Enter")
    expect(page.locator(".notes .error")).to_contain_text("No item has the field colour")
    items.upsert(["b"], [[0, 0]], [{"colour": "red"}])
    press(page, "Enter")
    assert ids(page) == ["b"]

    press(page, "/", "5", "Escape")
    expect(page.get_by_label("Filter")).to_have_value("colour = red")
    click(button(page, "Clear"))
    assert ids(page) == ["a", "b"]
