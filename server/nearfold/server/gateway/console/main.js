// Shows the view that the route names, and keeps the header in step with it.

import { call } from "./api.js";
import { browse } from "./browse.js";
import { fill, h, notice } from "./dom.js";
import { fidelity } from "./fidelity.js";
import { go, link, route } from "./route.js";
import { session } from "./session.js";
import { bindKeys } from "./shortcuts.js";
import { sentence, wasAbandoned } from "./tasks.js";

const VIEWS = new Map(Object.entries({ browse, session, fidelity }));

const root = document.querySelector("main");
const tabs = document.querySelector("nav");
const chooser = document.getElementById("collections");
let visit = new AbortController();

async function show() {
  visit.abort(); // Ends the last view's calls, timers and keys.
  visit = new AbortController();
  const { signal } = visit;
  root.ariaBusy = "true";
  try {
    await showView(signal);
  } catch (error) {
    if (wasAbandoned(error)) return;
    const again = h("button", { onclick: show }, "Try again");
    fill(root, notice("That did not work", h("p", { role: "alert" }, sentence(error)), again));
  }
  if (!signal.aborted) root.ariaBusy = "false";
}

async function showView(signal) {
  if (!JSON.rawJSON) throw new Error("this browser is too old to show numbers exactly; update it");
  const { names, aliases } = await call("Collection/ListCollections", {}, signal);
  if (!route().collection && names.length) {
    history.replaceState(null, "", link({ collection: await firstCollection(names, signal) }));
  }
  const { collection, view: asked } = route();
  const view = VIEWS.has(asked) ? asked : "browse";
  showHeader(names, aliases, collection, view);
  if (names.length) return VIEWS.get(view)(root, route(), signal);
  const commands = h("pre", {}, "nearfold import COLLECTION FILE");
  fill(root, notice("No collections yet", commands, h("button", { onclick: show }, "Look again")));
}

/** An address may name a session alone, such as one that a program started. */
async function firstCollection(names, signal) {
  const { session } = route();
  if (!session) return names[0];
  history.replaceState(null, "", link({ view: "session" }));
  const reply = await call("Session/GetSession", { session }, signal).catch(() =>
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
    tab.href = link({ view: tab.dataset.view });
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
  }
  document.title = collection ? `${collection} · Nearfold` : "Nearfold";
}

const showKeys = () => document.getElementById("keys").showModal();

chooser.onchange = () =>
  go({
    collection: chooser.value,
    session: "",
    within: "",
    where: "",
    view: route().view === "fidelity" && "fidelity",
  });
document.getElementById("show-keys").onclick = showKeys;
bindKeys({
  "?": showKeys,
  ...Object.fromEntries([...VIEWS.keys()].map((view, at) => [at + 1, () => go({ view })])),
});
addEventListener("hashchange", show);
show();
