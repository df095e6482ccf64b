"""The list of marks, and taking the result out."""

import csv
import io
import json

from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    begin,
    button,
    click,
    double_click,
    holding,
    ids,
    marked,
    on_server,
    press,
    to_pane,
    visit,
)


def download(page, name):
    with page.expect_download() as started:
        button(page, name).click()
    return started.value.path().read_bytes().decode("utf-8-sig")


def rows_of(text, **dialect):
    return list(csv.reader(io.StringIO(text, newline=""), **dialect))


def test_a_mark_is_opened_flipped_or_withdrawn_only_on_purpose(page, nf, digits):
    session = begin(page, digits, "7")
    a, b, c, d = session.page.ids[:4]
    press(page, "r", "r", "r", "x", "Enter")
    hits = ids(page)
    press(page, "r")
    to_pane(page, "Marks")
    expect(page.locator(".card .id")).to_have_text([a, b, c, hits[0], d])

    click(page.locator(".face").first)
    expect(page.locator("#details h2")).to_have_text(a)
    press(page, "Escape")
    double_click(button(page, "Withdraw").first)
    click(button(page, "Not relevant").nth(2))
    assert marked(page) == ([b, hits[0]], [c, d])
    expect(page.locator(".tally .count")).to_have_text(["2", "2"])
    assert on_server(nf, session) == (1, {a, b, c}, {d})

    click(button(page, "Save 3 marks"))
    assert on_server(nf, session) == (2, {b, hits[0]}, {c, d})
    to_pane(page, "Hits")
    assert ids(page) == hits


def test_a_double_click_opens_a_mark_and_leaves_it_open(page, digits):
    begin(page, digits, "7")
    press(page, "r")
    to_pane(page, "Marks")
    details = page.locator("#details")
    for close in lambda: page.mouse.click(5, 5), lambda: press(page, "Escape"):
        page.locator(".face img").dblclick()
        assert details.is_visible()
        close()
        expect(details).to_be_hidden()


def test_the_result_is_copied_and_downloaded_with_unsent_marks(page, nf, digits):
    session = begin(page, digits, "0")
    a, b = session.page.ids[:2]
    press(page, "r", "r", "Enter")
    c = ids(page)[0]
    press(page, "x")
    to_pane(page, "Marks")
    button(page, "Copy ids").click()
    expect(page.locator(".banner")).to_contain_text("Copied 2 ids")
    assert page.evaluate("navigator.clipboard.readText()") == f"{a}\n{b}"

    def lines(scope):
        page.get_by_label("What to take").select_option(scope)
        return [json.loads(line) for line in download(page, "Download JSON lines").splitlines()]

    marks = "relevant", "relevant", "irrelevant"
    assert lines("All marks") == [
        {"id": item, "mark": mark, "payload": payload}
        for item, mark, payload in zip(
            [a, b, c], marks, [one.payload for one in digits.get([a, b, c])], strict=True
        )
    ]
    likely = {hit.id for hit in nf.session(session.id).scroll()}
    assert sorted(line["id"] for line in lines("Relevant and likely items")) == sorted(likely - {c})


def test_no_cell_of_a_download_is_a_formula_or_a_changed_id(page, nf):
    payloads = {
        "=1+1": {"text": "=cmd|' /C calc'!A0"},
        "007": {"text": " @SUM(A1);=2+2", "serial": 2**64 - 1},
        "2024-03": {"text": 'Zoë said "no",\n-1+1'},
        "plain": {"text": "fine"},
    }
    session = holding(nf, "formulas", {"start": {}, **payloads}).start_session(like="start")
    session.feedback(relevant=list(payloads))
    visit(page, session=session.id, pane="marks")
    text = download(page, "Download CSV")

    header, *rows = rows_of(text)
    assert header == ["id", "mark", "relevance", "caption", "payload_json"]
    assert [row[0] for row in rows] == ["'=1+1", "'007", "'2024-03", "plain"]
    assert [json.loads(row[-1]) for row in rows] == list(payloads.values())
    for delimiter in ",;\t":
        cells = [cell.strip() for row in rows_of(text, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]


def test_the_marks_of_a_session_that_is_gone_can_still_be_downloaded(page, digits):
    session = begin(page, digits, "9")
    press(page, "r", "Enter")
    unsent = ids(page)[0]
    press(page, "x")
    session.close()
    press(page, "Enter")
    rows = rows_of(download(page, "Download its 2 marks"))[1:]
    assert [row[:2] for row in rows] == [[session.page.ids[0], "relevant"], [unsent, "irrelevant"]]
