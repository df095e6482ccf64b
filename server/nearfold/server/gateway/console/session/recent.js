// The sessions to go back to: those opened in this browser, and the collection's other ones.

import { idLabel } from "../items/cards.js";
import { saveCsv } from "../items/files.js";
import { itemOf } from "../items/payload.js";
import { call } from "../shell/api.js";
import { counted, fill, grouped, h, notice } from "../shell/dom.js";
import { address, go, link } from "../shell/route.js";
import { Draft } from "./draft.js";
import { RELEVANT } from "./verdicts.js";

const MOST_OTHERS = 30;

export async function recent(root, { collection }, signal) {
  const own = Draft.recent().map(summaryOf);
  const listed = await onServer(collection, signal);
  const others = listed.filter(({ id }) => !own.some((one) => one.id === id));
  if (!own.length && !others.length) return fill(root, notice("No session yet", toBrowse()));
  const list = (title, sessions) =>
    sessions.length > 0 && [h("h1", {}, title), h("ul", {}, sessions.map(entry))];
  const lists = [
    list("Your recent sessions", own),
    list(`Other sessions in ${collection}`, others),
  ];
  fill(root, h("div.recent", {}, lists));
}

/** Stands for a session that the server no longer has. The browser may still have its marks. */
export function ended(id) {
  const draft = new Draft(id);
  const rows = [...draft.marks].map(([id, mark]) => ({ ...itemOf(id), mark }));
  if (!rows.length) draft.forget();
  const download = () => saveCsv(`${draft.record.collection}-marks`, rows);
  const forget = () => {
    draft.forget();
    go({ view: "recent", session: "", pane: "" });
  };
  return notice(
    "This session has ended or expired",
    rows.length > 0 && [
      h("button", { onclick: download }, `Download its ${counted(rows.length, "mark")}`),
      h("button.quiet", { onclick: forget }, "Forget them"),
    ],
    toBrowse(),
  );
}

const toBrowse = () =>
  h("a", { href: link({ view: "", session: "", pane: "" }) }, "Pick an item to start one");

function summaryOf(draft) {
  const { collection, title, like, round, usedAt } = draft.record;
  const marks = [...draft.marks.values()];
  const relevant = marks.filter((mark) => mark === RELEVANT).length;
  const counts = { relevant, irrelevant: marks.length - relevant, unsent: draft.unsent.size };
  return { id: draft.id, collection, title, like, round, time: usedAt, ...counts };
}

/** Only a full key may list a collection's sessions. */
async function onServer(collection, signal) {
  try {
    const request = { collection, pageSize: MOST_OTHERS };
    const { sessions } = await call("Session/ListSessions", request, signal);
    return sessions.map((one) => ({
      ...one,
      collection,
      title: one.text || (one.like.length ? "A stored item" : "A vector"),
      like: one.like[0],
      time: one.startTime,
    }));
  } catch (error) {
    if (["PERMISSION_DENIED", "FAILED_PRECONDITION", "NOT_FOUND"].includes(error.code)) return [];
    throw error;
  }
}

function entry({ id, collection, title, like, round, relevant, irrelevant, unsent, time }) {
  const facts = [
    collection,
    `round ${round + 1}`,
    `${grouped(relevant)} relevant, ${grouped(irrelevant)} not`,
    time && new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" }),
  ];
  return h(
    "li",
    {},
    h(
      "a",
      { href: address({ collection, view: "session", session: id }) },
      h("strong.caption", { dir: "auto" }, title),
      like && idLabel(like),
      h("small", {}, facts.filter(Boolean).join(" · ")),
      unsent > 0 && h("span.unsent", {}, counted(unsent, "unsent mark")),
    ),
  );
}
