"""What the console's tests do to a page, again and again."""

import os
import shutil
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

FULL_KEY, READ_ONLY_KEY = "full-key", "read-only-key"
PATIENCE_MS = 60_000  # A server's first call of each kind may compile its kernels.
DIGITS = 400
PHONE = {"width": 360, "height": 700}


def find_browser(name, *commands):
    variable = name.upper()
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, commands)), None)
    if not path:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"the console's tests need {name}: install it, or set {variable} to its path")
    return path


def holding(nf, name, payloads, **settings):
    items = nf.create_collection(name, dim=2, metric="l2", **settings)
    vectors = np.random.default_rng(0).normal(size=(len(payloads), 2))
    items.upsert(list(payloads), vectors, list(payloads.values()))
    return items


def give_key(page, origin, key):
    page.goto(origin)
    page.get_by_label("API key", exact=True).fill(key)
    press(page, "Enter")
    return page


def settled(page):
    """Waits until the view has done what it was last asked."""
    page.evaluate(
        """() => new Promise((resolve) => {
            const main = document.querySelector("main");
            const check = () => main.ariaBusy === "false" && resolve();
            new MutationObserver(check).observe(main, {attributes: true});
            check();
        })"""
    )


def travel(page, script, argument=None):
    """Runs a script that moves through the history, and waits for the view."""
    page.evaluate(
        f"""(argument) => new Promise((resolve) => {{
            addEventListener("popstate", () => resolve(), {{once: true}});
            {script};
        }})""",
        argument,
    )
    settled(page)


def visit(page, **route):
    script = 'history.replaceState(null, "", "#elsewhere"); location.hash = argument'
    travel(page, script, urlencode(route))


def back(page):
    travel(page, "history.back()")


def reload(page):
    page.reload()
    settled(page)


def route_of(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def begin(page, collection, like, **options):
    """Starts a session as a program does, and opens it."""
    session = collection.start_session(like=like, **{"k": 12, **options})
    visit(page, collection=collection.name, view="session", session=session.id)
    return session


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def click(target):
    target.click()
    settled(target.page)


def to_pane(page, name):
    click(page.get_by_role("group", name="Panes").get_by_role("link", name=name))


def double_click(target):
    """A double click whose first half has taken effect before the second comes."""
    target.hover()
    for count in 1, 2:
        target.page.mouse.down(click_count=count)
        target.page.mouse.up(click_count=count)
        settled(target.page)


@contextmanager
def asked(page, *, accept):
    """Answers the one question that the block must ask. Gives a list that then holds its text."""
    questions = []

    def answer(dialog):
        questions.append(dialog.message)
        dialog.accept() if accept else dialog.dismiss()

    page.on("dialog", answer)
    yield questions
    page.remove_listener("dialog", answer)
    assert len(questions) == 1


def ids(page, selector=".card"):
    return page.locator(selector).evaluate_all("(found) => found.map((e) => e.dataset.id)")


def marked(page):
    """The ids on the cards that are marked relevant, and on those marked not relevant."""
    return ids(page, ".card[data-mark=relevant]"), ids(page, ".card[data-mark=irrelevant]")


def at_round(page, number):
    expect(page.get_by_role("heading", name=f"Round {number}")).to_be_visible()
    settled(page)


def on_server(nf, session):
    """A session's round, and the ids that it holds as relevant and as not relevant."""
    held = nf.session(session.id)
    marks = held.marks()
    return held.round, {one.id for one in marks.relevant}, {one.id for one in marks.irrelevant}
