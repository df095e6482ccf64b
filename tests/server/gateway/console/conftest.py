"""One server and one headless Chromium for the console's tests."""

from importlib.resources import files

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server
from tests.server.gateway.console.pages import (
    DIGITS,
    FULL_KEY,
    PATIENCE_MS,
    READ_ONLY_KEY,
    find_browser,
    give_key,
    holding,
    visit,
)


@pytest.fixture(scope="package")  # While Playwright runs, `asyncio.run` cannot.
def browser():
    path = find_browser("Chromium", "chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("console"),
        http="127.0.0.1:0",
        api_keys=[FULL_KEY],
        read_only_keys=[READ_ONLY_KEY],
        monitor_budget=1,
    ) as running:
        yield running


@pytest.fixture(scope="package")
def nf(server):
    with Client(server.address, api_key=FULL_KEY) as client:
        yield client


@pytest.fixture(scope="package")
def origin(server):
    return f"http://{server.http_address}/"


@pytest.fixture(scope="package")
def digits(nf):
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


@pytest.fixture(scope="package")
def notes(nf):
    topics = "shock waves", "boundary layers", "heat transfer"
    payloads = {
        f"n{row:03}": {"Text": f"A note on {topics[row % 3]} in flight", "year": 2000 + row % 2}
        for row in range(330)
    }
    return holding(nf, "notes", payloads, text_fields=["Text"])


@pytest.fixture(scope="package")
def context(browser):
    made = browser.new_context(
        device_scale_factor=0.5,  # Fewer pixels to paint without a GPU.
        reduced_motion="reduce",
        permissions=["clipboard-read"],
    )
    made.set_default_timeout(PATIENCE_MS)
    # Keeps interception on. Chromium takes a moment to start it, and a call could slip past a
    # test's own route meanwhile.
    made.route("**/never-requested", lambda route: route.abort())
    return made


@pytest.fixture(scope="package")
def tab(context, origin):
    """A tab whose user has given the read-only key."""
    return give_key(context.new_page(), origin, READ_ONLY_KEY)


@pytest.fixture(scope="package")
def second_tab(context, origin):
    """Another tab of the same browser, with the full key."""
    return give_key(context.new_page(), origin, FULL_KEY)


@pytest.fixture
def page(tab, origin):
    yield from watched(tab, origin)


@pytest.fixture
def other(second_tab, origin):
    yield from watched(second_tab, origin)


def watched(tab, origin):
    """Fails any test in which a script throws, breaks the policy, or asks for another origin."""
    faults = []

    def requested(request):
        if not request.url.startswith((origin, "data:image/")):
            faults.append(request.url)

    def logged(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def thrown(error):
        faults.append(error)

    listeners = {"request": requested, "console": logged, "pageerror": thrown}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    yield tab
    tab.unroute_all()
    visit(tab, view="recent", collection="none")
    tab.evaluate("localStorage.clear()")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
