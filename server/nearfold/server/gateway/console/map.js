// Draws the server's 2-D WMDS map of a session. Both axes have one scale, so distances compare.

import { nameOf, thumbnail } from "./cards.js";
import { fill, h } from "./dom.js";
import { IRRELEVANT, RELEVANT, SIGNS } from "./marks.js";
import { sentence, wasAbandoned } from "./tasks.js";

const MOST_PICTURES = 120; // More would hide one another; they are then drawn as dots.
const KINDS = {
  ROLE_EXAMPLE: "example",
  ROLE_RELEVANT: RELEVANT,
  ROLE_IRRELEVANT: IRRELEVANT,
  ROLE_HIT: "hit",
};

export class SessionMap {
  /** What is drawn, `{x, y, id, element}`, by the item's id or else by the point's position. */
  #points = new Map();
  #markOf = () => "";
  #awaited = null;

  constructor(grid) {
    this.grid = grid;
    this.plane = h("div.plane", {
      role: "img",
      "aria-label": "Map of the query, the marks and the hits",
    });
    this.note = h("span.note");
    const entry = (kind, words) => h("li", {}, h(`span.swatch.${kind}`, {}, SIGNS[kind]), words);
    this.element = h(
      "section.map",
      {},
      h("h2", {}, "Map", this.note),
      this.plane,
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
  }

  /** Draws a reply to MapSession when it comes, unless a later one was asked for by then. */
  async draw(reply, itemOf) {
    this.#awaited = reply;
    this.plane.ariaBusy = "true";
    const outcome = await reply.catch((error) => ({ error }));
    if (reply !== this.#awaited || (outcome.error && wasAbandoned(outcome.error))) return;
    this.plane.ariaBusy = "false";
    fill(
      this.note,
      outcome.error ? sentence(outcome.error) : `WMDS, stress ${outcome.stress.toFixed(3)}`,
    );
    this.#place(outcome.points ?? [], itemOf);
  }

  /** Gives each hit the colour of its mark. */
  paint(markOf) {
    this.#markOf = markOf;
    for (const { id, kind, element } of this.#points.values()) {
      const shown = (kind === "hit" && markOf(id)) || kind;
      element.dataset.kind = shown;
      element.dataset.sign = SIGNS[shown] ?? "";
    }
  }

  #place(given, itemOf) {
    const before = this.#points;
    const keyed = given.map((point, at) => ({
      ...point,
      key: point.id ?? at,
      kind: KINDS[point.role],
    }));
    this.#points = new Map();
    for (const point of inUnitSquare(turnedToward(before, keyed))) {
      const element =
        before.get(point.key)?.element ?? this.plane.appendChild(this.#dot(itemOf(point.id)));
      element.style.setProperty("--x", point.x);
      element.style.setProperty("--y", point.y);
      this.#points.set(point.key, { ...point, element });
    }
    for (const [key, { element }] of before) if (!this.#points.has(key)) element.remove();
    this.plane.classList.toggle("crowded", given.length > MOST_PICTURES);
    this.paint(this.#markOf);
    this.#highlight(this.grid.current?.id);
  }

  #dot(item) {
    const onclick = () => this.grid.focus(item.id);
    return h(
      "span.point",
      { title: nameOf(item), "data-id": item.id, onclick },
      item.picture && thumbnail(item),
    );
  }

  #highlight(id) {
    this.plane.querySelector(".lit")?.classList.remove("lit");
    this.#points.get(id)?.element.classList.add("lit");
  }
}

/** A map has no up or left. Turns, and perhaps mirrors, this one to lie closest to the last. */
function turnedToward(before, points) {
  const shared = points.filter(({ key }) => before.has(key));
  const [now, then] = [centred(shared), centred(shared.map(({ key }) => before.get(key)))];
  const fit = (mirror) => {
    const cos = sum(now.map(({ x, y }, at) => x * then[at].x + mirror * y * then[at].y));
    const sin = sum(now.map(({ x, y }, at) => x * then[at].y - mirror * y * then[at].x));
    return { mirror, angle: Math.atan2(sin, cos), agreement: Math.hypot(cos, sin) };
  };
  const { mirror, angle } = [fit(1), fit(-1)].sort((a, b) => b.agreement - a.agreement)[0];
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map((point) => {
    const [x, y] = [point.x, mirror * point.y];
    return { ...point, x: cos * x - sin * y, y: sin * x + cos * y };
  });
}

function inUnitSquare(points) {
  const extent = (values) => [Math.min(...values), Math.max(...values)];
  const [left, right] = extent(points.map(({ x }) => x));
  const [top, bottom] = extent(points.map(({ y }) => y));
  const size = Math.max(right - left, bottom - top) || 1;
  return points.map((point) => ({
    ...point,
    x: 0.5 + (point.x - (left + right) / 2) / size,
    y: 0.5 + (point.y - (top + bottom) / 2) / size,
  }));
}

function centred(points) {
  const mean = (axis) => sum(points.map((point) => point[axis])) / points.length;
  const [x, y] = [mean("x"), mean("y")];
  return points.map((point) => ({ x: point.x - x, y: point.y - y }));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
