// Starts a session from a stored item or from words.

import { call, randomId } from "../shell/api.js";
import { go } from "../shell/route.js";
import { attempt } from "../shell/tasks.js";

const PAGE_SIZE = 24; // Fills rows of 2, 3, 4, 6 or 8.

export function startSession({ collection, filter, id, text }, signal) {
  const examples = id ? [{ id }] : [];
  const request = { collection, examples, text, options: { k: PAGE_SIZE, filter } };
  const requestId = randomId(); // "Try again" repeats it.
  return attempt(document.querySelector("main"), async () => {
    const { session } = await call("Session/StartSession", { ...request, requestId }, signal);
    go({ view: "session", session: session.id, pane: "" });
  });
}
