// The pane with the session's page of hits.

import { card } from "../items/cards.js";
import { counted, h, notice } from "../shell/dom.js";
import { link } from "../shell/route.js";
import { RELEVANT, verdictButtons } from "./verdicts.js";

export const hits = {
  turnsPages: true,
  card: markableCard,

  async read(view) {
    const { session } = view;
    const { page, pageIsSample } = session.state.session;
    if (pageIsSample) return { items: [], head: sampleInstead() };
    const items = (page?.items?.ids ?? []).map((id, at) => ({
      ...session.itemOf(id),
      distance: page.distances[at],
      relevance: page.relevance[at],
    }));
    return { items, head: !items.length && (await emptyPage(view)) };
  },
};

/** A card whose face and buttons give a mark, or take off the one that it has. */
export function markableCard(item, view) {
  const { draft } = view.session;
  const toggle = (mark) => view.mark(item.id, draft.marks.get(item.id) === mark ? "" : mark);
  const element = card(item, () => toggle(RELEVANT), meter(item), verdictButtons(toggle));

  // The first half of a double click on a word has marked the card, before it could be told apart.
  let depth;
  element.addEventListener("mousedown", ({ detail }) => {
    if (detail === 1) depth = draft.record.done.length;
  });
  element.querySelector(".caption").addEventListener("dblclick", () => {
    if (draft.record.done.length > depth) view.edit(() => draft.discard());
  });
  return element;
}

/** A sampled item has no meter, and a hit has no distance from words alone. */
function meter({ relevance, distance }) {
  if (relevance === undefined) return false;
  const far = Number.isFinite(distance) ? `, distance ${distance.toPrecision(4)}` : "";
  const title = `Relevance ${relevance.toFixed(2)}${far}`;
  return h("meter", { value: relevance, title, "aria-label": title });
}

const sampleInstead = () =>
  notice(
    "This round is a sample",
    h("a", { href: link({ pane: "remaining" }) }, "Mark the sample"),
    h("p", {}, "Or go on to the next page of hits."),
  );

async function emptyPage(view) {
  const { unmarked } = await view.session.call("Session/EstimateRemaining");
  if (!unmarked) {
    const marks = h("a", { href: link({ pane: "marks" }) }, "See the marks");
    return notice("No more items", h("p", {}, "No item is left to mark."), marks);
  }
  return notice(
    "No new items to show",
    h("p", {}, `The session has ${counted(unmarked, "unmarked item")}.`),
    h("button", { onclick: () => view.send() }, "Show unmarked items"),
  );
}
