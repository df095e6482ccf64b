// Draws the server's 2-D WMDS map of a session. Both axes have one scale, so distances compare.

import { nameOf, picture, showDetails } from "../items/cards.js";
import { fill, h } from "../shell/dom.js";
import { sentence, wasAbandoned } from "../shell/tasks.js";
import { inUnitSquare, spacedOut, turnedToward } from "./layout.js";
import { idsOf } from "./session.js";
import { IRRELEVANT, RELEVANT, SIGNS } from "./verdicts.js";
import { zoomable } from "./zoom.js";

// In pixels, as the styles have them.
const PICTURE = 26;
const INSET = 24;

/** In the order in which they get room for a picture. */
const KINDS = {
  ROLE_EXAMPLE: "example",
  ROLE_HIT: "hit",
  ROLE_RELEVANT: RELEVANT,
  ROLE_IRRELEVANT: IRRELEVANT,
};

export class SessionMap {
  /** What is drawn, `{x, y, id, element}`, by the item's id or else by the point's position. */
  #points = new Map();
  #marks = new Map();
  #awaited = null;

  constructor(grid, signal) {
    this.grid = grid;
    this.plane = h("div.plane", {
      role: "img",
      "aria-label": "Map of the query, the marks and the hits",
    });
    this.note = h("span.note");
    const { frame, buttons } = zoomable(this.plane);
    const entry = (kind, words) => h("li", {}, h(`span.swatch.${kind}`, {}, SIGNS[kind]), words);
    this.element = h(
      "section.map",
      {},
      h("div.bar", {}, h("h2", {}, "Map"), this.note, buttons),
      frame,
      h(
        "ul.legend",
        {},
        entry("example", "Query"),
        entry("hit", "Hit"),
        entry(RELEVANT, "Relevant"),
        entry(IRRELEVANT, "Not relevant"),
      ),
    );
    for (const event of ["focusin", "pointerover"]) {
      grid.element.addEventListener(event, ({ target }) =>
        this.#highlight(target.closest(".card")?.dataset.id),
      );
    }
    const resized = new ResizeObserver(() => this.#choosePictures());
    resized.observe(this.plane);
    signal.addEventListener("abort", () => resized.disconnect());
  }

  /** Draws the session's map when it comes, unless a later one was asked for by then. */
  async draw(session) {
    const reply = (this.#awaited = read(session));
    this.plane.ariaBusy = "true";
    const { points = [], stress, error } = await reply.catch((error) => ({ error }));
    if (reply !== this.#awaited || (error && wasAbandoned(error))) return;
    this.plane.ariaBusy = "false";
    fill(this.note, error ? sentence(error) : `WMDS, stress ${stress.toFixed(3)}`);
    this.#place(points, session);
  }

  /** Gives each item the colour of its mark, sent or not. */
  paint(marks) {
    this.#marks = marks;
    for (const { id, kind, element } of this.#points.values()) {
      const shown = id && kind !== "example" ? (marks.get(id) ?? "hit") : kind;
      element.dataset.kind = shown;
      element.dataset.sign = SIGNS[shown] ?? "";
    }
  }

  #place(given, session) {
    const before = this.#points;
    const keyed = given.map((point, at) => ({
      ...point,
      key: point.id ?? at,
      kind: KINDS[point.role],
    }));
    this.#points = new Map();
    for (const point of inUnitSquare(turnedToward(before, keyed))) {
      const element =
        before.get(point.key)?.element ??
        this.plane.appendChild(this.#dot(session.itemOf(point.id)));
      element.style.setProperty("--x", point.x);
      element.style.setProperty("--y", point.y);
      this.#points.set(point.key, { ...point, element });
    }
    for (const [key, { element }] of before) if (!this.#points.has(key)) element.remove();
    this.#choosePictures();
    this.paint(this.#marks);
    this.#highlight(this.grid.current?.id);
  }

  /** A point shows its picture where that covers no other picture, and is otherwise a dot. */
  #choosePictures() {
    const points = [...this.#points.values()];
    const ordered = Object.values(KINDS).flatMap((kind) => points.filter((p) => p.kind === kind));
    const roomy = spacedOut(ordered, PICTURE / (this.plane.clientWidth - 2 * INSET));
    for (const point of points) point.element.classList.toggle("roomy", roomy.has(point));
  }

  #dot(item) {
    const onclick = () => {
      if (this.grid.cardOf(item.id)?.checkVisibility()) this.grid.focus(item.id);
      else if (item.id) showDetails(item);
    };
    return h("span.point", { title: nameOf(item), "data-id": item.id, onclick }, picture(item));
  }

  #highlight(id) {
    this.plane.querySelector(".lit")?.classList.remove("lit");
    this.#points.get(id)?.element.classList.add("lit");
  }
}

async function read(session) {
  const reply = await session.call("Map/MapSession");
  await session.meet(idsOf(reply.points));
  return reply;
}
