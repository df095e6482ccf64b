// Starts a session from a stored item, under the filter in force.

import { call } from "./api.js";
import { parseFilter } from "./filter.js";
import { go, route } from "./route.js";
import { attempt } from "./tasks.js";

const PAGE_SIZE = 24; // Fills rows of 2, 3, 4, 6 or 8.

export function startSession(id, signal) {
  return attempt(document.querySelector("main"), async () => {
    const { collection, where } = route();
    const options = { k: PAGE_SIZE, filter: parseFilter(where) };
    const request = { collection, examples: [{ id }], options };
    const { session } = await call("Session/StartSession", request, signal);
    go({ view: "session", session: session.id, within: where });
  });
}
