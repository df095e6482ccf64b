// Shows the view that the route names, and keeps the header in step with it.

import { browse } from "./browse/view.js";
import { fidelity } from "./fidelity/view.js";
import { recent } from "./session/recent.js";
import { session } from "./session/view.js";
import { call } from "./shell/api.js";
import { tameClicks } from "./shell/clicks.js";
import { fill, h, notice } from "./shell/dom.js";
import { address, amend, go, link, open, route } from "./shell/route.js";
import { bindKeys } from "./shell/shortcuts.js";
import { dismiss, sentence, wasAbandoned, whileBusy } from "./shell/tasks.js";
import { importAdvice } from "./shell/welcome.js";

const VIEWS = new Map(Object.entries({ browse, session, fidelity, recent }));

const root = document.querySelector("main");
const tabs = document.querySelector("nav");
const chooser = document.getElementById("collections");
let visit = new AbortController();

async function show() {
  visit.abort(); // Ends the last view's calls, timers and keys.
  visit = new AbortController();
  const { signal } = visit;
  dismiss();
  try {
    await whileBusy(root, () => showView(signal));
  } catch (error) {
    if (wasAbandoned(error)) return;
    const again = h("button", { onclick: show }, "Try again");
    fill(root, notice("That did not work", h("p", { role: "alert" }, sentence(error)), again));
  }
}

async function showView(signal) {
  if (!JSON.rawJSON) throw new Error("this browser is too old to show numbers exactly; update it");
  const { names, aliases } = await call("Collection/ListCollections", {}, signal);
  if (!route().collection && names.length) {
    amend({ collection: await firstCollection(names, signal) });
  }
  const { collection, view: asked } = route();
  const view = VIEWS.has(asked) ? asked : "browse";
  showHeader(names, aliases, collection, view);
  if (names.length) return VIEWS.get(view)(root, route(), signal);
  const again = h("button", { onclick: show }, "Look again");
  fill(root, notice("No collections yet", importAdvice("COLLECTION"), again));
}

/** An address may name a session alone, such as one that a program started. */
async function firstCollection(names, signal) {
  const { session } = route();
  if (!session) return names[0];
  amend({ view: "session" });
  const reply = await call("Session/GetSession", { session, omitVectors: true }, signal).catch(() =>
    signal.throwIfAborted(),
  );
  return reply?.session.collection ?? names[0];
}

function showHeader(names, aliases, collection, view) {
  const option = (value, text = value) => h("option", { value }, text);
  const aliased = Object.entries(aliases).map(([alias, name]) =>
    option(alias, `${alias} → ${name}`),
  );
  fill(
    chooser,
    names.map((name) => option(name)),
    aliased,
  ).value = collection;
  chooser.hidden = tabs.hidden = !names.length;
  for (const tab of tabs.children) {
    const aim = () => (tab.href = link({ view: tab.dataset.view }));
    aim();
    tab.onclick = aim; // The view may have amended the route since.
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  }
  document.querySelector(".brand").href = address({ collection, session: route().session });
  document.title = collection ? `${collection} · Nearfold` : "Nearfold";
}

const showKeys = () => document.getElementById("keys").showModal();

chooser.onchange = () =>
  open(address({ collection: chooser.value, view: route().view !== "session" && route().view }));
document.getElementById("show-keys").onclick = showKeys;
bindKeys({
  "?": showKeys,
  ...Object.fromEntries([...VIEWS.keys()].map((view, at) => [at + 1, () => go({ view })])),
});
tameClicks();
addEventListener("popstate", show);
show();
