// A grid of cards. It is one stop for Tab, and the arrow keys move within it.

import { h } from "../shell/dom.js";
import { route } from "../shell/route.js";
import { bindKeys } from "../shell/shortcuts.js";
import { showDetails } from "./cards.js";

export class Grid {
  #items = [];
  #at = 0;

  /** `draw` makes an item's card. */
  constructor(label, draw, signal) {
    this.draw = draw;
    this.element = h("ul.grid", {
      "aria-label": label,
      onfocusin: ({ target }) => this.#select(this.#indexOf(target)),
      onpointerdown: ({ target }) => target.closest(".card")?.focus({ preventScroll: true }),
    });
    const columns = () => getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
    bindKeys(
      {
        arrowleft: () => this.move(-1),
        arrowright: () => this.move(1),
        arrowup: () => this.move(-columns()),
        arrowdown: () => this.move(columns()),
        i: this.onCurrent(showDetails),
      },
      signal,
    );
  }

  get items() {
    return this.#items;
  }

  /** The item that has the focus, if one does. */
  get current() {
    return this.#items[this.#indexOf(document.activeElement)];
  }

  /** A key's action, which gives `action` the item that has the focus. */
  onCurrent(action) {
    return () => this.current && action(this.current);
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

  /** Goes back to the card and the scroll position that `place` holds, and keeps both there. */
  resume(place) {
    const follow = () => place.keep({ at: this.current?.id });
    this.element.addEventListener("focusin", follow, { signal: place.signal });
    this.land(place.kept.at, 0);
    place.resume();
  }

  /** Focuses an item, or else the first one, with the window scrolled to `scroll`. */
  land(id, scroll) {
    (this.cardOf(id) ?? this.element.firstChild)?.focus({ preventScroll: true });
    scrollTo(0, scroll);
  }

  /** From outside the grid, any step only comes back to where the focus last was. */
  move(step) {
    const from = this.#indexOf(document.activeElement);
    this.focus(this.#items[from < 0 ? this.#at : from + step]?.id);
  }

  focus(id) {
    this.cardOf(id)?.focus();
  }

  cardOf(id) {
    return this.element.children[this.#items.findIndex((item) => item.id === id)];
  }

  #indexOf(element) {
    return [...this.element.children].indexOf(element.closest(".card"));
  }

  #select(at) {
    const cards = this.element.children;
    cards[this.#at]?.setAttribute("tabindex", -1);
    cards[at]?.setAttribute("tabindex", 0);
    this.#at = at;
  }
}
