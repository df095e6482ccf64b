// Shows that work is under way, and says so when it is slow or fails.

import { stopWaiting } from "./api.js";
import { fill, h } from "./dom.js";

const SLOW_MS = 2500;

const messages = document.getElementById("messages");
/** The newest work on each element. */
const running = new WeakMap();

export const isBusy = (element) => element.ariaBusy === "true";

/** Marks `element` as busy until `work` is done, or until newer work takes it over. */
export async function whileBusy(element, work) {
  const stop = h("button", { onclick: stopWaiting }, "Stop waiting");
  const slow = h("div.banner.slow", {}, h("span", {}, "Still waiting for the server…"), stop);
  const timer = setTimeout(() => messages.append(slow), SLOW_MS);
  running.set(element, work);
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    clearTimeout(timer);
    slow.remove();
    if (running.get(element) === work) element.ariaBusy = "false";
  }
}

/** Runs what the user asked for, unless `element` is busy already. A failure gets a message. */
export async function attempt(element, work) {
  if (isBusy(element)) return;
  dismiss();
  try {
    await whileBusy(element, work);
  } catch (error) {
    if (wasAbandoned(error)) return;
    const again = h("button", { onclick: () => attempt(element, work) }, "Try again");
    say(sentence(error), { failed: true, action: error.code === "UNAVAILABLE" && again });
  }
}

/** Puts a message at the foot of the window, in place of the last one. */
export function say(text, { failed = false, action } = {}) {
  const close = h("button.quiet", { onclick: dismiss }, "Dismiss");
  const kind = failed ? "div.banner.failed" : "div.banner";
  fill(messages, h(kind, { role: failed && "alert" }, h("span", {}, text), action, close));
}

export const dismiss = () => messages.querySelector(".banner:not(.slow)")?.remove();

/** Whether the work stopped only because the user has left its view. */
export const wasAbandoned = (error) => error.name === "AbortError";

/** Errors' messages are clauses. */
export const sentence = ({ message }) =>
  message.replace(/^./, (first) => first.toUpperCase()).replace(/(?<!\?)$/, ".");
