// The bar above a session, which stays in sight: its panes, and what can be done next.

import { counted, fill, grouped, h, hint } from "../shell/dom.js";
import { link } from "../shell/route.js";

/** Returns its element, and `paint(marks, unsent)`, which brings it up to date. */
export function toolbar(view) {
  const { draft } = view.session;
  const round = h("h1", { "aria-live": "polite" });
  const count = h("small");
  const tab = (pane, ...words) =>
    h(
      `a.to-${pane}`,
      { href: link({ pane }), "aria-current": pane === view.paneName && "true" },
      words,
    );
  const button = (kind, onclick, title, ...words) => h(kind, { onclick, title }, words);
  const undo = button("button", () => view.undo(), null, "Undo", hint("U"));
  const redo = button("button", () => view.redo(), "Put back what Undo took off (Y)", "Redo");
  const send = button("button.primary", () => view.send());
  const element = h(
    "div.bar.rounds",
    {},
    round,
    h(
      "div.switch",
      { role: "group", "aria-label": "Panes" },
      tab("hits", "Hits"),
      tab("marks", "Marks ", count),
      tab("remaining", "Remaining"),
      tab("map", "Map"),
    ),
    h(
      "div.bar.actions",
      {},
      undo,
      redo,
      view.pane.turnsPages &&
        button("button", () => view.unseen(), "Only items not shown before", "Unseen", hint("M")),
      send,
    ),
  );

  function paint(marks, unsent) {
    const heading = `Round ${view.session.state.session.round + 1}`;
    if (round.textContent !== heading) fill(round, heading);
    fill(count, grouped(marks.size));
    const [verb, idle] = view.pane.turnsPages ? ["Send", "Next page"] : ["Save", "All saved"];
    fill(send, unsent.size ? `${verb} ${counted(unsent.size, "mark")}` : idle, hint("Enter"));
    send.disabled = !unsent.size && !view.pane.turnsPages;
    undo.disabled = !draft.undoes;
    undo.title = draft.undoes === "round" ? "Go back a round" : "Take back the last mark";
    redo.disabled = !draft.record.undone.length;
  }
  return { element, paint };
}
