"""What surrounds the views: the start screen, the key, and small screens."""

import json

from playwright.sync_api import expect

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server
from tests.server.gateway.console.pages import (
    PHONE,
    begin,
    button,
    click,
    press,
    to_pane,
    visit,
)


def test_a_new_server_says_how_to_import_and_that_its_monitor_is_off(context, tmp_path):
    with (
        Server(tmp_path, http="127.0.0.1:0", monitor_budget=0) as server,
        Client(server.address) as nf,
        context.new_page() as page,
    ):
        page.goto(f"http://{server.http_address}/")
        for fact in "No collections yet", "a vector for each item", "Parquet", "--server HOST:PORT":
            expect(page.locator("main")).to_contain_text(fact)
        nf.create_collection("first", dim=2, metric="l2")
        click(button(page, "Look again"))
        press(page, "3")
        expect(page.locator(".live")).to_contain_text("The monitor is off")
        expect(page.get_by_text("--monitor-budget")).to_have_css("white-space", "nowrap")


def test_what_is_missing_is_named(page, nf):
    visit(page, collection="later")
    expect(page.locator("main")).to_contain_text('There is no collection "later"')
    nf.create_collection("later", dim=2, metric="l2")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text("This collection is empty")).to_be_visible()


def test_the_key_is_asked_for_again_when_wrong_and_stays_in_its_tab(page, origin, digits):
    other = page.context.new_page()
    other.goto(f"{origin}#collection=digits")
    key = other.get_by_label("API key", exact=True)
    key.fill("wrong")
    key.press("Enter")
    expect(other.get_by_text("The server did not accept that key")).to_be_visible()
    key.fill("full-key")
    key.press("Enter")
    expect(other.locator(".summary")).to_contain_text("400 items")
    assert "full-key" not in other.url
    assert "full-key" not in json.dumps(page.context.storage_state())
    other.close()


def test_every_view_fits_a_phone(page, digits, notes):
    page.set_viewport_size(PHONE)
    session = begin(page, digits, "0")
    page.keyboard.type("r" * 12)
    panes = [{"view": "session", "pane": pane} for pane in ("hits", "marks", "remaining", "map")]
    for route in *panes, {"view": "recent"}, {}, {"collection": "notes"}, {"view": "fidelity"}:
        visit(page, **{"collection": "digits", "session": session.id, **route})
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], route
    button(page, "Evaluate").click()
    expect(page.locator(".evaluation table")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_on_a_phone_the_buttons_and_the_marks_stay_within_reach(page, digits):
    page.set_viewport_size(PHONE)
    begin(page, digits, "0", k=24)
    click(page.locator(".face").last)
    page.route("**/Feedback", lambda route: route.abort(), times=1)
    click(button(page, "Send 1 mark"))
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    banner, bar, card = (
        page.locator(selector).last.bounding_box() for selector in (".banner", ".rounds", ".card")
    )
    assert bar["y"] == 0
    assert bar["height"] < card["y"] < card["y"] + card["height"] <= banner["y"] < PHONE["height"]
    to_pane(page, "Marks")
    expect(page.locator(".card")).to_be_in_viewport()
