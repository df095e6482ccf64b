"""One server and one headless Chromium for the console's tests."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server

FULL_KEY, READ_ONLY_KEY = "full-key", "read-only-key"
PATIENCE_MS = 60_000  # A server's first call of each kind may compile its kernels.


@pytest.fixture(scope="module")  # While Playwright runs, `asyncio.run` cannot.
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    if not path:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the console's tests need Chromium: install it, or set CHROMIUM to its path")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("console"),
        http="127.0.0.1:0",
        api_keys=[FULL_KEY],
        read_only_keys=[READ_ONLY_KEY],
        monitor_budget=1,
    ) as running:
        yield running


@pytest.fixture(scope="module")
def nf(server):
    with Client(server.address, api_key=FULL_KEY) as client:
        yield client


@pytest.fixture(scope="module")
def origin(server):
    return f"http://{server.http_address}/"


@pytest.fixture(scope="module")
def tab(browser, origin):
    """A tab whose user has given the read-only key."""
    page = browser.new_context(reduced_motion="reduce").new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.goto(origin)
    page.get_by_label("API key", exact=True).fill(READ_ONLY_KEY)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No collections yet")).to_be_visible()
    return page


@pytest.fixture
def page(tab, origin):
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
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults
