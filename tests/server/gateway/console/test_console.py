"""The console as its user meets it. The `page` fixture also watches every request and script."""

import base64
import json
import re
from importlib.resources import files
from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

DIGITS = 400
MARKUP = '<img src="/planted" onerror="window.planted = 1"><script>window.planted = 1</script>'
SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()


@pytest.fixture(scope="module")
def digits(nf, tab):
    with np.load(files("nearfold.cli") / "data" / "digits.npz") as arrays:
        vectors, labels = arrays["vectors"][:DIGITS], arrays["labels"][:DIGITS]
        pictures = arrays["pictures"][:DIGITS].astype(str)
    items = nf.create_collection("digits", dim=64, metric="l2", reduced_dim=4)
    payloads = [
        {"label": str(label), "image": picture}
        for picture, label in zip(pictures, labels, strict=True)
    ]
    items.upsert(range(DIGITS), vectors, payloads)
    return items


@pytest.fixture
def visit(page):
    def at(**route):
        """Returns once the view is there."""
        page.evaluate(
            """(hash) => new Promise((resolve) => {
                history.replaceState(null, "", "#elsewhere");
                addEventListener("hashchange", () => resolve(), {once: true});
                location.hash = hash;
            })""",
            urlencode(route),
        )
        settled(page)

    return at


def settled(page):
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def holding(nf, name, payloads):
    items = nf.create_collection(name, dim=2, metric="l2")
    vectors = np.random.default_rng(0).normal(size=(len(payloads), 2))
    items.upsert(list(payloads), vectors, list(payloads.values()))
    return items


def ids(page, selector=".card"):
    return page.locator(selector).evaluate_all("(found) => found.map((e) => e.dataset.id)")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def at_round(page, number):
    expect(page.get_by_role("heading", name=f"Round {number}")).to_be_visible()
    settled(page)


def test_browsing_pages_through_pictures_or_text(page, visit, digits):
    visit(collection="digits")
    expect(page.locator(".summary")).to_contain_text("400 items")
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 10)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".card")).to_have_count(192)
    assert ids(page) == sorted(map(str, range(DIGITS)))[:192]
    page.get_by_role("link", name="Text").click()
    expect(page.locator(".card img").first).to_be_hidden()


def test_filters_select_what_they_say(page, visit, nf):
    holding(
        nf,
        "shop",
        {
            "a": {"kind": "red hat", "size": 7, "made": "2024-03-01", "sold": True},
            "b": {"kind": "cap", "size": "7", "serial": 2**63 + 1},
            "c": {"kind": "cap", "size": 9.5, "serial": 2**63 + 2, "box": {"w": -3}},
        },
    )
    for where, expected in {
        "size = 7": "ab",
        'size = "7"': "b",
        'kind = "red hat", cap AND size > 7': "c",
        "sold = true or kind != cap and size = 1": "a",
        "not (has serial or made < 2024-01-01)": "a",
        f"serial = {2**63 + 1}": "b",
        "box.w<=-3": "c",
        "kind = sock": "",
    }.items():
        visit(collection="shop", where=where)
        assert "".join(ids(page)) == expected, where
    expect(page.get_by_text("No item matches this filter")).to_be_visible()


def test_a_faulty_filter_is_explained_and_can_be_mended(page, visit, digits):
    visit(collection="digits")
    press(page, "/")
    for typed, complaint in [
        ("label 3", "needs one of = != < <= > >=, not 3"),
        ("(label = 3", "needs a closing bracket"),
        ("label > three", "date"),  # This one is the server's.
    ]:
        page.get_by_role("searchbox").fill(typed)
        press(page, "Enter")
        expect(page.locator("main .error")).to_contain_text(complaint)
    page.get_by_role("searchbox").fill("label = 3")
    press(page, "Enter")
    expect(page.locator(".summary")).to_contain_text(f"{digits.count(where={'label': '3'})} of 400")

    page.locator(".face").first.click()
    at_round(page, 1)
    assert set(page.locator(".card .caption").all_inner_texts()) == {"3"}
    expect(page.locator(".query")).to_contain_text("Only items where label = 3")


def test_a_session_by_keyboard_shows_the_servers_pages_and_survives_a_reload(page, visit, digits):
    visit(collection="digits")
    press(page, "ArrowRight", "Enter")
    at_round(page, 1)
    twin = digits.start_session(like="1", k=24)
    first = twin.page.ids
    assert ids(page) == first

    press(page, "r", "x", "ArrowRight", "r", "r", "u")
    page.reload()
    expect(page.get_by_role("button", name="Send 3 marks")).to_be_visible()
    settled(page)
    press(page, "Enter")
    at_round(page, 2)
    second = twin.feedback(relevant=[first[0], first[3]], irrelevant=[first[1]]).ids
    assert ids(page) == second

    page.reload()
    at_round(page, 2)
    assert ids(page) == second
    expect(page.locator(".marks .count")).to_have_text(["2", "1"])

    press(page, "m")
    at_round(page, 3)
    assert ids(page) == twin.more().ids


def test_undo_gives_the_rounds_marks_back_to_be_mended_by_mouse(page, visit, digits):
    session = digits.start_session(like="5", k=6)
    first = session.page.ids
    visit(session=session.id)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    page.locator(".face").nth(0).click()
    page.get_by_role("button", name="Not relevant").nth(1).click()
    page.get_by_role("button", name="Send 2 marks").click()
    at_round(page, 2)

    page.get_by_role("button", name="Undo").click()
    at_round(page, 1)
    assert (ids(page), ids(page, ".card[data-mark=irrelevant]")) == (first, [first[1]])
    page.get_by_role("button", name="Relevant", exact=True).nth(1).click()
    page.get_by_role("button", name="Send 2 marks").click()
    expect(page.locator(".marks .count")).to_have_text(["2", "0"])

    page.get_by_role("button", name=f"Withdraw the mark on {first[0]}:").click()
    expect(page.locator(".marks .count")).to_have_text(["1", "0"])

    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="End", exact=True).click()
    expect(page.locator(".summary")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("This session has ended or expired")).to_be_visible()


def test_the_map_draws_the_servers_places_to_one_scale_in_every_round(page, visit, digits):
    visit(collection="digits", view="session", session=digits.start_session(like="8", k=10).id)
    expect(page.locator(".point")).to_have_count(11)
    press(page, "r", "x")
    with page.expect_response("**/MapSession") as answered:
        press(page, "Enter")
    expect(page.locator(".point")).to_have_count(13)

    drawn = page.locator(".point").evaluate_all(
        """(points) => Object.fromEntries(points.map((point) => {
            const {x, y, width, height} = point.getBoundingClientRect();
            return [point.dataset.id, [point.dataset.kind, x + width / 2, y + height / 2]];
        }))"""
    )
    points = answered.value.json()["points"]
    kinds, xs, ys = zip(*(drawn[point["id"]] for point in points), strict=True)
    assert kinds == ("example", "relevant", "irrelevant", *["hit"] * 10)
    pixels = np.array(xs) + 1j * np.array(ys)
    places = np.array([point["x"] + 1j * point["y"] for point in points])
    seen, given = (abs(z - z[:, None]) for z in (pixels, places))
    assert seen.max() > 200
    np.testing.assert_allclose(seen, given * seen.max() / given.max(), atol=1)


def test_hostile_payloads_and_ids_are_only_ever_text(page, visit, nf, origin):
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

    visit(collection="hostile")
    shown = [MARKUP, *(json.dumps(one, separators=(",", ":")) for one in payloads.values())]
    assert page.locator(".caption").all_text_contents() == shown
    press(page, "i")
    expect(page.locator("#details h2")).to_have_text(MARKUP)
    expect(planted).to_have_count(0)
    press(page, "Escape")

    session = items.start_session(like=MARKUP)
    session.feedback(relevant=["p0"], irrelevant=["p2"])
    visit(collection="hostile", view="session", session=session.id)
    expect(page.locator(".point")).to_have_count(7)
    expect(page.locator(".query .caption")).to_have_text(MARKUP)
    expect(planted).to_have_count(0)
    assert page.evaluate("window.planted") is None


def test_captions_take_the_first_named_field_and_keep_every_digit(page, visit, nf):
    payloads = {
        "a": {"label": "last", "name": "third", "title": "second", "text": "first"},
        "b": {"label": 2**64 - 1},
        "c": {"deep": [{"serial": -(2**63) + 1}]},
        "d": {"name": "torn", "image": "data:image/png;base64,AAAA"},
    }
    holding(nf, "captions", payloads)
    visit(collection="captions")
    deep = '{"deep":[{"serial":-9223372036854775807}]}'
    expect(page.locator(".caption")).to_have_text(["first", "18446744073709551615", deep, "torn"])
    expect(page.get_by_text("Unreadable picture")).to_be_visible()
    press(page, "ArrowRight", "ArrowRight", "i")
    assert json.loads(page.locator("#details pre").inner_text()) == payloads["c"]
    press(page, "Escape")


def test_fidelity_shows_the_servers_evaluation_and_follows_live_traffic(page, visit, digits):
    digits.build_index()
    session = digits.start_session(like="0")
    visit(collection="digits", view="fidelity", session=session.id)
    digits.search_batch(np.random.default_rng(0).uniform(0, 16, (20, 64)))
    page.get_by_label("Queries").fill("40")
    with page.expect_response("**/Evaluate") as answered:
        page.get_by_role("button", name="Evaluate").click()

    report = answered.value.json()["report"]
    for stage in "projection", "candidates", "results":
        row = page.locator(f".evaluation [data-stage={stage}]")
        expect(row.locator(".queries")).to_have_text("40")
        means = [report[stage][measure]["mean"] for measure in ("accuracy", "beta", "eta")]
        shown = [float(text) for text in row.locator("strong").all_inner_texts()]
        assert shown == pytest.approx(means, abs=6e-4)

    page.get_by_role("button", name="Check the page").click()
    for table in ".own [data-stage=feedback]", ".live [data-stage=results]":
        expect(page.locator(f"{table} .accuracy strong")).to_have_text(
            re.compile(r"0\.9\d\d|1\.000")
        )


def test_a_failed_call_says_so_and_loses_no_marks(page, visit, digits):
    visit(session=digits.start_session(like="3").id)
    page.route("**/Feedback", lambda route: route.abort(), times=1)
    press(page, "r", "Enter")
    expect(page.locator(".banner")).to_contain_text("The server did not answer")
    page.get_by_role("button", name="Send 1 mark").click()
    at_round(page, 2)
    expect(page.locator(".banner")).to_have_count(0)
    expect(page.locator(".marks .count")).to_have_text(["1", "0"])


def test_what_is_missing_is_named(page, visit, nf):
    visit(collection="later")
    expect(page.locator("main")).to_contain_text('There is no collection "later"')
    nf.create_collection("later", dim=2, metric="l2")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text("This collection is empty")).to_be_visible()
    page.get_by_label("Item id").fill("nobody")
    press(page, "Enter")
    expect(page.locator(".banner")).to_contain_text("nobody")


def test_every_view_fits_a_narrow_screen(page, visit, digits):
    page.set_viewport_size({"width": 360, "height": 700})
    session = digits.start_session(like="0")
    for view in "browse", "session", "fidelity":
        visit(collection="digits", view=view, session=session.id)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view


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
    assert page.context.storage_state() == {"cookies": [], "origins": []}
    other.close()
