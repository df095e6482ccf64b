// A grid of cards. It is one stop for Tab, and the arrow keys move within it.

import { showDetails } from "./cards.js";
import { h } from "./dom.js";
import { route } from "./route.js";
import { bindKeys } from "./shortcuts.js";
import { startSession } from "./start.js";

export class Grid {
  #items = [];
  #at = 0;

  /** `draw` makes an item's card. */
  constructor(label, draw, signal) {
    this.draw = draw;
    this.element = h("ul.grid", {
      "aria-label": label,
      onfocusin: ({ target }) =>
        this.#select([...this.element.children].indexOf(target.closest(".card"))),
    });
    const columns = () => getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
    bindKeys(
      {
        arrowleft: () => this.move(-1),
        arrowright: () => this.move(1),
        arrowup: () => this.move(-columns()),
        arrowdown: () => this.move(columns()),
        i: () => this.current && showDetails(this.current),
        s: () => this.current && startSession(this.current.id, signal),
      },
      signal,
    );
  }

  get items() {
    return this.#items;
  }

  /** The item that has the focus, if one does. */
  get current() {
    return this.element.contains(document.activeElement) ? this.#items[this.#at] : undefined;
  }

  show(items) {
    this.#items = [];
    this.#at = 0;
    this.element.replaceChildren();
    this.append(items);
  }

  append(items) {
    this.#items.push(...items);
    this.element.append(...items.map(this.draw));
    const pictures = route().show !== "text" && this.#items.some((item) => item.picture);
    this.element.classList.toggle("pictures", pictures);
    this.#select(this.#at);
  }

  /** From outside the grid, any step only comes back to where the focus last was. */
  move(step) {
    this.focus(this.#items[this.current ? this.#at + step : this.#at]?.id);
  }

  focus(id, options) {
    this.cardOf(id)?.focus(options);
  }

  cardOf(id) {
    return this.element.children[this.#items.findIndex((item) => item.id === id)];
  }

  #select(at) {
    const cards = this.element.children;
    cards[this.#at]?.setAttribute("tabindex", -1);
    cards[at]?.setAttribute("tabindex", 0);
    this.#at = at;
  }
}
