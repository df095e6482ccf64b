// The controls that take a session's result out: as ids on the clipboard, or as a file.

import { copy, saveCsv, saveJsonLines } from "../items/files.js";
import { itemsOf } from "../items/payload.js";
import { counted, h } from "../shell/dom.js";
import { attempt, say } from "../shell/tasks.js";
import { RELEVANT } from "./verdicts.js";

const LIKELY_AT_ONCE = 1000;

const SCOPES = {
  "Relevant items": async (session) => (await marked(session)).filter(isRelevant),
  "All marks": marked,
  "Relevant and likely items": async (session) => [
    ...(await marked(session)).filter(isRelevant),
    ...(await likely(session)),
  ],
};

export function exportBar(session) {
  const options = Object.keys(SCOPES).map((name) => h("option", {}, name));
  const scope = h("select", { "aria-label": "What to take" }, options);
  const name = `${session.state.session.collection}-marks`;
  const button = (words, take) => {
    const work = async () => take(await SCOPES[scope.value](session));
    return h("button", { onclick: () => attempt(element, work) }, words);
  };
  const element = h(
    "div.bar",
    {},
    scope,
    button("Copy ids", copyIds),
    button("Download CSV", (rows) => saveCsv(name, rows)),
    button("Download JSON lines", (rows) => saveJsonLines(name, rows)),
  );
  return element;
}

function copyIds(rows) {
  if (!rows.length) return say("There is nothing to copy.");
  copy(rows.map(({ id }) => id).join("\n"));
  say(`Copied ${counted(rows.length, "id")}.`);
}

const isRelevant = ({ mark }) => mark === RELEVANT;

/** The marks as the list shows them, unsent ones included. */
async function marked(session) {
  const { marks } = session.draft;
  await session.meet(marks.keys());
  return [...marks].map(([id, mark]) => ({ ...session.itemOf(id), mark }));
}

/** The unmarked items that the session takes for relevant, likeliest first. */
async function likely(session) {
  const rows = [];
  let pageToken = "";
  do {
    const request = { pageSize: LIKELY_AT_ONCE, pageToken };
    const { hits, nextPageToken } = await session.call("Session/ListSessionItems", request);
    const row = (item, at) => ({ ...item, mark: "", relevance: hits.relevance[at] });
    rows.push(...itemsOf(hits?.items).map(row));
    pageToken = nextPageToken;
  } while (pageToken);
  const { marks, unsent } = session.draft;
  const unmarked = rows.filter(({ id }) => !marks.has(id) && !unsent.has(id));
  return unmarked.sort((a, b) => b.relevance - a.relevance);
}
