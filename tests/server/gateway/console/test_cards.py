"""How an item is shown."""

import base64
import json

import pytest
from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    holding,
    press,
    visit,
)

MARKUP = '<img src="/planted" onerror="window.planted = 1"><script>window.planted = 1</script>'
SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()


def test_hostile_payloads_and_ids_are_only_ever_text(page, nf, origin):
    pictures = [
        f"{origin}planted",
        "/planted",
        f"data:image/svg+xml;base64,{SVG}",
        "data:text/html;base64,AAAA",
        'data:image/png;base64,AAAA" onerror="window.planted = 1',
        ["data:image/png;base64,AAAA"],
    ]
    payloads = {f"p{at}": {"image": picture} for at, picture in enumerate(pictures)}
    items = holding(nf, "hostile", {MARKUP: {"text": MARKUP, MARKUP: MARKUP}, **payloads})
    planted = page.locator("main img, main script, dialog img, dialog script")

    visit(page, collection="hostile")
    shown = [MARKUP, *(json.dumps(one, separators=(",", ":")) for one in payloads.values())]
    assert page.locator(".caption").all_text_contents() == shown
    press(page, "i")
    expect(page.locator("#details h2")).to_have_text(MARKUP)
    expect(planted).to_have_count(0)
    press(page, "Escape")

    session = items.start_session(like=MARKUP)
    session.feedback(relevant=["p0"], irrelevant=["p2"])
    visit(page, collection="hostile", view="session", session=session.id)
    expect(page.locator(".point")).to_have_count(7)
    expect(page.locator(".query .caption")).to_have_text(MARKUP)
    expect(planted).to_have_count(0)
    for view in {"pane": "marks", "session": session.id, "view": "session"}, {"view": "recent"}:
        visit(page, collection="hostile", **view)
        expect(page.locator("main li").first).to_be_visible()
        expect(planted).to_have_count(0)
    assert page.evaluate("window.planted") is None


def test_captions_take_the_first_named_field_and_keep_every_digit(page, nf):
    payloads = {
        "a": {"label": "last", "name": "third", "title": "second", "text": "first"},
        "b": {"label": 2**64 - 1},
        "c": {"deep": [{"serial": -(2**63) + 1}]},
        "d": {"name": "torn", "image": "data:image/png;base64,AAAA"},
    }
    holding(nf, "captions", payloads)
    visit(page, collection="captions")
    deep = '{"deep":[{"serial":-9223372036854775807}]}'
    expect(page.locator(".caption")).to_have_text(["first", "18446744073709551615", deep, "torn"])
    expect(page.get_by_text("Unreadable picture")).to_be_visible()
    press(page, "ArrowRight", "ArrowRight", "i")
    assert json.loads(page.locator("#details pre").inner_text()) == payloads["c"]
    press(page, "Escape")


def test_a_blank_field_is_no_caption(page, nf):
    holding(nf, "blanks", {"a": {"Text": " \n", "title": None, "Name": "third"}})
    visit(page, collection="blanks")
    assert page.locator(".caption").all_text_contents() == ["third"]


def test_captions_ignore_case_and_a_long_id_keeps_its_end(page, nf):
    long = "/archive/" * 20 + "scan-0042.png"
    holding(nf, "cased", {long: {"Title": "one"}, "b": {"n": 1, "TEXT": "two"}})
    visit(page, collection="cased")
    expect(page.locator(".caption")).to_have_text(["one", "two"])
    window, text = (page.locator(f".id {part}").first.bounding_box() for part in ("span", "bdi"))
    assert text["x"] < window["x"]
    assert text["x"] + text["width"] == pytest.approx(window["x"] + window["width"], abs=1)
