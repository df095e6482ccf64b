// The Session view: a page of hits to mark, beside the query, the map and the marks so far.

import { call } from "./api.js";
import { card } from "./cards.js";
import { counted, fill, h, hint, notice } from "./dom.js";
import { Grid } from "./grid.js";
import { SessionMap } from "./map.js";
import { IRRELEVANT, markList, queryList, RELEVANT, SIGNS, Unsent, WORDS } from "./marks.js";
import { itemOf, itemsOf } from "./payload.js";
import { go, link, route } from "./route.js";
import { bindKeys } from "./shortcuts.js";
import { attempt } from "./tasks.js";

export async function session(root, { session: id }, signal) {
  if (!id) return fill(root, noSession("No session yet"));
  try {
    await new SessionView(root, id, signal).open();
  } catch (error) {
    if (error.code !== "NOT_FOUND") throw error;
    fill(root, noSession("This session has ended or expired"));
  }
}

const noSession = (title) =>
  notice(
    title,
    h("a", { href: link({ view: "", session: "", within: "" }) }, "Pick an item to start one"),
  );

class SessionView {
  /** Every item met so far, by id. */
  known = new Map();
  /** The marks that the server holds, by id. */
  sent = new Map();

  constructor(root, id, signal) {
    Object.assign(this, { root, id, signal });
    this.grid = new Grid("Hits", (hit) => this.hitCard(hit), signal);
    this.map = new SessionMap(this.grid);
    this.round = h("h1", { "aria-live": "polite" });
    this.query = h("section.query");
    this.marks = h("section.marks");
    this.exhausted = notice("No more items", h("p", {}, "Undo goes back a round."));
    this.nextButton = h("button.primary", { onclick: () => this.next() });
    this.undoButton = h("button", { onclick: () => this.undo() }, "Undo", hint("U"));
  }

  async open() {
    const show = await this.read();
    const unseen = () => this.next({ onlyUnseen: true });
    const toolbar = h(
      "div.bar.rounds",
      {},
      this.round,
      h("p.advice", {}, hint("R"), " relevant ", hint("X"), " not relevant"),
      h("button.quiet", { onclick: () => this.end() }, "End"),
      this.undoButton,
      h(
        "button",
        { onclick: unseen, title: "Only items that were not shown before" },
        "Unseen",
        hint("M"),
      ),
      this.nextButton,
    );
    const hits = h("div.hits", {}, toolbar, this.grid.element, this.exhausted);
    fill(
      this.root,
      h("div.session", {}, this.query, hits, h("aside", {}, this.map.element, this.marks)),
    );
    show();
    bindKeys(
      {
        r: () => this.markCurrent(RELEVANT),
        x: () => this.markCurrent(IRRELEVANT),
        enter: () => this.next(),
        m: unseen,
        u: () => this.undo(),
      },
      this.signal,
    );
  }

  call(name, request = {}) {
    return call(name, { session: this.id, ...request }, this.signal);
  }

  /** Reads the session back, and returns the function that puts it on the screen. */
  async read() {
    const state = await this.call("Session/GetSession");
    const { collection, page, round } = state.session;
    const hits = itemsOf(page?.items).map((item, at) => ({
      ...item,
      distance: page.distances[at],
      relevance: page.relevance[at],
    }));
    for (const hit of hits) this.known.set(hit.id, hit);
    await this.meet(collection, [...state.examples, ...state.relevant, ...state.irrelevant]);

    return () => {
      const items = (examples) => examples.map(({ id }) => this.itemOf(id));
      const pairs = (mark) => state[mark].filter(({ id }) => id).map(({ id }) => [id, mark]);
      const withdraw = (id) => this.next({ withdraw: [{ id }] });
      this.sent = new Map([RELEVANT, IRRELEVANT].flatMap(pairs));
      this.unsent = new Unsent(this.id, round);
      this.played = round;
      fill(this.round, `Round ${round + 1}`);
      fill(this.query, queryList(items(state.examples), route().within));
      fill(
        this.marks,
        [RELEVANT, IRRELEVANT].map((mark) => markList(mark, items(state[mark]), withdraw)),
      );
      this.grid.show(hits);
      this.exhausted.hidden = hits.length > 0;
      this.marksChanged();
      scrollTo(0, 0);
      this.grid.focus(hits[0]?.id, { preventScroll: true });
      this.map.draw(this.call("Map/MapSession"), (id) => this.itemOf(id));
    };
  }

  async meet(collection, examples) {
    const ids = examples.map(({ id }) => id).filter((id) => id && !this.known.has(id));
    if (!ids.length) return;
    const { items } = await call("Item/Get", { collection, ids }, this.signal);
    for (const item of itemsOf(items)) this.known.set(item.id, item);
  }

  /** An example may be a bare vector, and a marked item may have been deleted since. */
  itemOf(id) {
    return this.known.get(id) ?? { ...itemOf(id), caption: id ? "Deleted" : "A vector" };
  }

  hitCard(hit) {
    const button = (mark) =>
      h(
        `button.${mark}`,
        {
          tabindex: -1,
          "aria-label": WORDS[mark],
          title: WORDS[mark],
          onclick: () => this.mark(hit.id, mark),
        },
        SIGNS[mark],
      );
    const title = `Relevance ${hit.relevance.toFixed(2)}, distance ${hit.distance.toPrecision(4)}`;
    return card(
      hit,
      () => this.mark(hit.id, RELEVANT),
      h("meter", { value: hit.relevance, title, "aria-label": title }),
      h("div.verdict", {}, button(RELEVANT), button(IRRELEVANT)),
    );
  }

  mark(id, mark) {
    if (this.root.ariaBusy === "true") return; // The page is about to be replaced.
    this.unsent.toggle(id, mark);
    this.marksChanged();
    this.grid.focus(id);
  }

  markCurrent(mark) {
    if (this.grid.current) this.mark(this.grid.current.id, mark);
    this.grid.move(1);
  }

  /** Keeps the marks, and shows them on the cards, the map and the buttons. */
  marksChanged() {
    this.unsent.save();
    const markOf = (id) => this.unsent.get(id) ?? this.sent.get(id) ?? "";
    for (const element of this.grid.element.children) {
      const mark = (element.dataset.mark = markOf(element.dataset.id));
      for (const button of element.querySelectorAll(".verdict button")) {
        button.ariaPressed = button.className === mark;
      }
    }
    this.map.paint(markOf);
    const count = this.unsent.size;
    fill(this.nextButton, count ? `Send ${counted(count, "mark")}` : "Next page", hint("Enter"));
    this.undoButton.disabled = !count && !this.played;
  }

  /** Without marks, the same page would come back, so it asks for unseen items. */
  next(request = { onlyUnseen: !this.unsent.size }) {
    return attempt(this.root, async () => {
      await this.call("Session/Feedback", { ...this.unsent.asFeedback(), ...request });
      (await this.read())();
    });
  }

  /** An undone round's marks come back unsent, so that one wrong mark costs only itself. */
  undo() {
    return attempt(this.root, async () => {
      if (this.unsent.size) {
        this.grid.focus(this.unsent.takeBack());
      } else if (this.played) {
        const before = this.sent;
        await this.call("Session/Undo");
        (await this.read())();
        for (const [id, mark] of before) {
          if (this.sent.get(id) !== mark && this.grid.cardOf(id)) this.unsent.toggle(id, mark);
        }
      }
      this.marksChanged();
    });
  }

  end() {
    if (
      this.sent.size &&
      !confirm(`End this session and discard its ${counted(this.sent.size, "mark")}?`)
    )
      return;
    attempt(this.root, async () => {
      await this.call("Session/CloseSession");
      go({ view: "", session: "", within: "" });
    });
  }
}
