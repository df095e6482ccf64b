// The pane that lists every mark, sent or not, to be read, changed or taken away.

import { card, showDetails } from "../items/cards.js";
import { fill, grouped, h, notice } from "../shell/dom.js";
import { exportBar } from "./export.js";
import { IRRELEVANT, RELEVANT, verdictButtons, WORDS } from "./verdicts.js";

export const marks = {
  /** A row stays where it is when its mark changes, so that nothing moves under the pointer. */
  async read(view) {
    const { session } = view;
    const listed = new Map([...session.draft.record.sent, ...session.draft.marks]);
    const ids = [RELEVANT, IRRELEVANT].flatMap((mark) => withMark(listed, mark));
    await session.meet(ids);
    const tally = h("p.tally");
    const paint = (now) => {
      fill(tally, count(now, RELEVANT), count(now, IRRELEVANT));
      // Redo, or another tab, may mark an item that has no row yet.
      if ([...now.keys()].some((id) => !listed.has(id))) view.change(() => view.draw());
    };
    const head = ids.length
      ? h("div.bar.pane-head", {}, tally, exportBar(session))
      : notice("No marks yet", h("p", {}, "Mark some hits, and they are listed here."));
    return { items: ids.map((id) => session.itemOf(id)), head, paint };
  },

  card(item, view) {
    const give = (mark) => view.mark(item.id, mark);
    const withdraw = h("button.withdraw", { tabindex: -1, onclick: () => give("") }, "Withdraw");
    return card(item, () => showDetails(item), verdictButtons(give, withdraw));
  },
};

const withMark = (marks, mark) => [...marks.keys()].filter((id) => marks.get(id) === mark);

const count = (marks, mark) =>
  h(`span.${mark}`, {}, WORDS[mark], " ", h("b.count", {}, grouped(withMark(marks, mark).length)));
