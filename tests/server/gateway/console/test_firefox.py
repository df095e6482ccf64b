"""A smoke test in Firefox. Playwright drives only its own build, so this speaks WebDriver BiDi."""

import asyncio
import itertools
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest

from tests.server.gateway.console.pages import READ_ONLY_KEY, find_browser, on_server

ENTER = "\ue007"
LOADED = "browsingContext.load"
LISTENING = "WebDriver BiDi listening on "
SHOWN = """(selector, text) => new Promise((resolve, reject) => {
    const check = () => document.querySelector(selector)?.textContent.includes(text) && resolve();
    const changes = {subtree: true, childList: true, attributes: true};
    new MutationObserver(check).observe(document, changes);
    setTimeout(() => reject(new Error(`no "${text}" in ${selector}`)), 60000);
    check();
})"""


@pytest.fixture
def firefox(tmp_path):
    """The address of a headless Firefox's WebDriver socket."""
    path = find_browser("Firefox", "firefox-esr", "firefox")
    command = [path, "--headless", "--profile", tmp_path, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith(LISTENING))
            yield line.removeprefix(LISTENING).strip()
        finally:
            process.terminate()
            process.communicate()


class Tab:
    """Firefox's first tab. An error that its page logs fails the command that is under way."""

    def __init__(self, socket):
        self.socket, self.numbers = socket, itertools.count()

    async def send(self, method, **params):
        number = next(self.numbers)
        await self.socket.send_json({"id": number, "method": method, "params": params})
        return number

    async def receive(self, field, value):
        while True:
            message = await self.socket.receive_json()
            assert "error" not in (message["type"], message.get("params", {}).get("level")), message
            if message.get(field) == value:
                return message.get("result")

    async def command(self, method, **params):
        return await self.receive("id", await self.send(method, **params))

    async def open(self, url):
        await self.command("session.new", capabilities={})
        self.id = (await self.command("browsingContext.create", type="tab"))["context"]
        await self.command("session.subscribe", events=["log", LOADED], contexts=[self.id])
        await self.command("browsingContext.navigate", context=self.id, url=url, wait="complete")

    async def reload(self):
        """The command can return early: it takes the page's saving of its place for the end."""
        await self.send("browsingContext.reload", context=self.id)
        await self.receive("method", LOADED)

    async def evaluate(self, expression):
        reply = await self.command(
            "script.evaluate", expression=expression, target={"context": self.id}, awaitPromise=True
        )
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return reply["result"].get("value")

    async def shows(self, selector, text=""):
        await self.evaluate(f"({SHOWN})(...{json.dumps([selector, text])})")

    async def type(self, keys, then, text):
        """Types, and waits until the view is at rest with `text` in the element `then`."""
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        await self.command("input.performActions", context=self.id, actions=[keyboard])
        await self.shows(f"main[aria-busy=false] {then}", text)


def test_a_user_filters_marks_reloads_and_undoes_in_firefox(firefox, origin, nf, digits):
    threes = digits.count(where={"label": "3"})

    async def play():
        async with aiohttp.ClientSession() as http, http.ws_connect(f"{firefox}/session") as socket:
            tab = Tab(socket)
            await tab.open(f"{origin}#collection=digits")
            await tab.shows("#key[open]")
            await tab.type(READ_ONLY_KEY + ENTER, ".summary", "400 items")
            await tab.type(f"/label = '3'{ENTER}", ".summary", f"{threes} of 400")
            await tab.type(ENTER, "h1", "Round 1")
            await tab.type(f"rrx{ENTER}", "h1", "Round 2")
            await tab.type("x", ".primary", "Send 1 mark")
            await tab.reload()
            await tab.shows("main[aria-busy=false] .point img")
            await tab.shows(".primary", "Send 1 mark")
            await tab.type("uu", ".primary", "Send 3 marks")
            await tab.type(ENTER, "h1", "Round 2")
            await tab.type("3", ".live h1", "Live")
            return await tab.evaluate('new URLSearchParams(location.hash).get("session")')

    with ThreadPoolExecutor() as thread:  # Playwright's event loop has this one.
        session = nf.session(thread.submit(asyncio.run, play()).result())
    played, relevant, irrelevant = on_server(nf, session)
    assert (played, len(relevant), len(irrelevant)) == (1, 2, 1)
