"""The Fidelity view."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.server.gateway.console.pages import (
    back,
    button,
    click,
    press,
    reload,
    visit,
)


def test_fidelity_shows_the_servers_evaluation_and_follows_live_traffic(page, digits):
    digits.build_index()
    session = digits.start_session(like="0")
    visit(page, collection="digits", view="fidelity", session=session.id)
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


def test_back_from_a_worst_query_and_a_reload_keep_the_evaluation(page, digits):
    def with_a_miss(route):  # A search of so few items misses nothing.
        reply = route.fetch().json()
        reply["report"]["worst"] = [{"id": "17", "beta": 0.5}]
        route.fulfill(json=reply)

    page.route("**/Evaluate", with_a_miss, times=1)
    visit(page, collection="digits", view="fidelity", where="label != 2")
    page.get_by_label("Neighbours").fill("7")
    page.get_by_label("Queries").fill("30")
    button(page, "Evaluate").click()
    table = page.locator(".evaluation table").inner_text()
    click(page.locator(".worst button"))
    expect(page.locator(".query .id")).to_have_text("17")

    def by_the_tabs(page):
        for name in "Browse", "Fidelity":
            click(page.get_by_role("link", name=name))

    for come_back in back, reload, by_the_tabs:
        come_back(page)
        assert page.locator(".evaluation table").inner_text() == table
        expect(page.get_by_label("Neighbours")).to_have_value("7")
        expect(page.get_by_label("Queries")).to_have_value("30")


def test_a_filter_is_set_and_cleared_and_one_that_matches_nothing_is_named(page, digits):
    visit(page, collection="digits", view="fidelity")
    page.get_by_label("Filter").fill("label = 11")
    button(page, "Evaluate").click()
    expect(page.locator(".evaluation")).to_contain_text("no item matches the filter")
    expect(page.locator(".evaluation table")).to_have_count(0)

    page.get_by_label("Filter").fill("lable = 1")
    press(page, "Enter")
    expect(page.locator(".evaluation .error")).to_contain_text("Did you mean label?")
    click(button(page, "Clear"))
    button(page, "Evaluate").click()
    expect(page.locator(".evaluation [data-stage=results] .queries")).to_have_text("200")
