// What the user has said: the query, the marks that were sent, and those not sent yet.

import { nameOf, showDetails, thumbnail } from "./cards.js";
import { h } from "./dom.js";

// Each is also the name of a field in the API, and of a class in the styles.
export const RELEVANT = "relevant";
export const IRRELEVANT = "irrelevant";

export const WORDS = { [RELEVANT]: "Relevant", [IRRELEVANT]: "Not relevant" };
export const SIGNS = { [RELEVANT]: "✓", [IRRELEVANT]: "✕" };

const STORED_AS = "nearfold-unsent-marks";

/** The marks on a page by id, oldest first. The tab keeps them through a reload or another view. */
export class Unsent extends Map {
  constructor(session, round) {
    const page = `${session} ${round}`;
    const stored = JSON.parse(sessionStorage.getItem(STORED_AS));
    super(stored?.page === page ? stored.marks : []);
    this.page = page;
  }

  save() {
    sessionStorage.setItem(STORED_AS, JSON.stringify({ page: this.page, marks: [...this] }));
  }

  /** Giving an item the mark that it has takes the mark off. */
  toggle(id, mark) {
    const had = this.get(id);
    this.delete(id);
    if (had !== mark) this.set(id, mark);
  }

  /** Removes the newest mark, and returns its id. */
  takeBack() {
    const id = [...this.keys()].at(-1);
    this.delete(id);
    return id;
  }

  asFeedback() {
    const request = { [RELEVANT]: [], [IRRELEVANT]: [] };
    for (const [id, mark] of this) request[mark].push({ id });
    return request;
  }
}

export function queryList(items, filter) {
  const entry = (item) =>
    h(
      "button.example",
      { disabled: !item.id, title: "Show payload", onclick: () => showDetails(item) },
      item.picture && thumbnail(item),
      h("span", {}, h("span.caption", { dir: "auto" }, item.caption), h("span.id", {}, item.id)),
    );
  return [
    h("h2", {}, "Query"),
    items.map(entry),
    filter && h("p.muted", {}, "Only items where ", h("code", {}, filter)),
  ];
}

/** The items that have one mark. A click on one withdraws its mark. */
export function markList(mark, items, withdraw) {
  const entry = (item) => {
    const title = `Withdraw the mark on ${nameOf(item)}`;
    const attributes = {
      title,
      "aria-label": title,
      disabled: !item.id,
      onclick: () => withdraw(item.id),
    };
    return h("button.chip", attributes, thumbnail(item));
  };
  return h(
    `div.${mark}`,
    {},
    h("h2", {}, WORDS[mark], " ", h("span.count", {}, items.length)),
    items.length ? h("div.chips", {}, items.map(entry)) : h("p.muted", {}, "None yet."),
  );
}
