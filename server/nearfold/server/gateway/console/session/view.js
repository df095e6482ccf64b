// The Session view: one pane of items to mark, beside the query and the map.
//
// A pane has `card(item, view)`, and `read(view)`, which gives `{items, head, paint}`. Sending
// from a pane stays on the session's page, unless the pane `turnsPages`.

import { Grid } from "../items/grid.js";
import { counted, fill, h, hint } from "../shell/dom.js";
import { Place } from "../shell/place.js";
import { go } from "../shell/route.js";
import { bindKeys } from "../shell/shortcuts.js";
import { attempt, dismiss, isBusy, say, sentence } from "../shell/tasks.js";
import { hits } from "./hits.js";
import { SessionMap } from "./map.js";
import { marks } from "./marks.js";
import { queryOf } from "./query.js";
import { ended, recent } from "./recent.js";
import { watchRecord } from "./records.js";
import { remaining } from "./remaining.js";
import { Session } from "./session.js";
import { startSession } from "./start.js";
import { toolbar } from "./toolbar.js";
import { IRRELEVANT, paintCard, RELEVANT } from "./verdicts.js";

// On a narrow screen, the map stands in for the hits.
const PANES = new Map(Object.entries({ hits, marks, remaining, map: hits }));

export async function session(root, route, signal) {
  if (!route.session) return recent(root, route, signal);
  try {
    await new SessionView(root, route, signal).open();
  } catch (error) {
    if (error.code !== "NOT_FOUND") throw error;
    fill(root, ended(route.session));
  }
}

class SessionView {
  constructor(root, { session: id, pane }, signal) {
    Object.assign(this, { root, signal });
    this.paneName = PANES.has(pane) ? pane : "hits";
    this.pane = PANES.get(this.paneName);
    this.session = new Session(id, () => this.draw(), signal);
    this.grid = new Grid("Items", (item) => this.pane.card(item, this), signal);
    this.map = new SessionMap(this.grid, signal);
    this.toolbar = toolbar(this);
    this.query = h("section.query");
    this.head = h("div");
  }

  async open() {
    const { grid, session, signal } = this;
    await session.refresh();
    const keys = [hint("R"), " relevant ", hint("X"), " not relevant ", hint("W"), " no mark"];
    const items = h("div.items", {}, this.head, grid.element, h("p.advice", {}, keys));
    const aside = h("aside", {}, this.query, this.map.element);
    fill(
      this.root,
      h("div.session", { "data-pane": this.paneName }, this.toolbar.element, items, aside),
    );
    grid.resume(new Place("session", [session.id, this.paneName], signal));

    const markAndMove = (mark) => () => {
      if (grid.current) this.mark(grid.current.id, mark);
      grid.move(1);
    };
    bindKeys(
      {
        r: markAndMove(RELEVANT),
        x: markAndMove(IRRELEVANT),
        w: grid.onCurrent(({ id }) => this.mark(id, "")),
        s: grid.onCurrent(({ id }) => this.branch(id)),
        enter: () => this.send(),
        m: () => this.pane.turnsPages && this.unseen(),
        u: () => this.undo(),
        y: () => this.redo(),
      },
      signal,
    );
    const isCurrent = () => session.draft.record.version === session.version;
    watchRecord(session.id, () => (isCurrent() ? this.paint() : this.catchUp()), signal);
    addEventListener("focus", () => this.catchUp(), { signal });
  }

  /** Puts the session's state on the screen. New items start from the top. */
  async draw() {
    const { grid, session } = this;
    const { items, head, paint } = await this.pane.read(this);
    const before = new Set(grid.items.map(({ id }) => id));
    const stays = items.length > 0 && items.every(({ id }) => before.has(id));
    const [at, scroll] = stays ? [grid.current?.id, scrollY] : [undefined, 0];
    this.paintPane = paint;
    fill(
      this.query,
      queryOf(session, () => this.end()),
    );
    fill(this.head, head);
    grid.show(items);
    this.paint();
    if (grid.element.isConnected) grid.land(at, scroll);
    this.map.draw(session);
  }

  /** Shows the marks on the cards, the map and the buttons. */
  paint() {
    const { marks, unsent } = this.session.draft;
    for (const card of this.grid.element.children) {
      paintCard(card, marks.get(card.dataset.id) ?? "", unsent.has(card.dataset.id));
    }
    this.map.paint(marks);
    this.toolbar.paint(marks, unsent);
    this.paintPane?.(marks);
  }

  /** Shows what another tab or a program has done. A failure can wait for the user's next step. */
  async catchUp() {
    if (isBusy(this.root)) return;
    try {
      // A "Try again" that is still offered was meant for the old page.
      if (await this.session.refresh()) dismiss();
    } catch (error) {
      if (error.code === "NOT_FOUND") go({});
    }
  }

  /** Changes the session on the server. */
  change(work) {
    return attempt(this.root, async () => {
      try {
        await work();
        this.paint();
      } catch (error) {
        if (error.code !== "NOT_FOUND" || !(await this.session.isGone())) throw error;
        go({});
      }
    });
  }

  /** Changes the unsent marks, unless the page is about to be replaced. */
  edit(work) {
    if (isBusy(this.root)) return;
    try {
      const [[id] = []] = work(this.session.draft) ?? [];
      this.paint();
      if (this.grid.cardOf(id)) this.grid.focus(id);
      else if (id && this.pane !== marks) {
        say(`That changed the mark on ${id}, which is not on this page.`);
      }
    } catch (error) {
      say(sentence(error), { failed: true }); // The browser's storage is full.
    }
  }

  mark(id, mark) {
    this.edit((draft) => draft.mark(id, mark));
  }

  /** Without marks the same hits would come back, so it then asks for unseen ones. */
  send() {
    const marked = this.session.draft.unsent.size > 0;
    if (!this.pane.turnsPages) return marked && this.sendWith({ keepPage: true });
    return this.sendWith({ onlyUnseen: !marked && this.grid.items.length > 0 });
  }

  unseen() {
    return this.sendWith({ onlyUnseen: true });
  }

  sendWith(options) {
    return this.change(() => this.session.send(options));
  }

  undo() {
    const { draft } = this.session;
    if (draft.undoes === "action") return this.edit(() => draft.undo());
    if (!draft.undoes || isBusy(this.root)) return;
    const question = "Another tab or a program may have sent the last round. Undo it?";
    if (draft.ownsRound || confirm(question)) this.change(() => this.session.undoRound());
  }

  redo() {
    this.edit((draft) => draft.redo());
  }

  /** Starts another session from an item, under this one's filter. */
  branch(id) {
    const { session, options } = this.session.state;
    startSession({ collection: session.collection, filter: options.filter, id }, this.signal);
  }

  end() {
    const { size } = this.session.draft.marks;
    if (size && !confirm(`End this session and discard its ${counted(size, "mark")}?`)) return;
    this.change(async () => {
      await this.session.close();
      go({ view: "", session: "", pane: "" });
    });
  }
}
