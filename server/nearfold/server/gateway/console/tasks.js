// Shows that work is under way, and says so when it fails.

import { h } from "./dom.js";

/** Runs `work`, unless `element` is busy already. A failure appears at the top of the view. */
export async function attempt(element, work) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  document.querySelector(".banner")?.remove();
  try {
    await work();
  } catch (error) {
    if (wasAbandoned(error)) return;
    document.querySelector("main").prepend(banner(error));
  }
  element.ariaBusy = "false";
}

/** Whether the work stopped only because the user has left its view. */
export const wasAbandoned = (error) => error.name === "AbortError";

/** The server's messages are clauses. */
export const sentence = ({ message }) =>
  `${message.replace(/^./, (first) => first.toUpperCase())}.`;

function banner(error) {
  const dismiss = h("button.quiet", { onclick: () => element.remove() }, "Dismiss");
  const element = h("div.banner", { role: "alert" }, h("span", {}, sentence(error)), dismiss);
  return element;
}
