// One item on the screen: as a card, as a picture, or in full.

import { selectedText } from "../shell/clicks.js";
import { fill, h } from "../shell/dom.js";

const CRISP_UP_TO = 32; // Pixels. Smoothing turns a picture this small into a blur.

/** A card in a grid. `onpick` is a click on its face; `extras` go beneath. */
export function card(item, onpick, ...extras) {
  const details = h(
    "button.quiet.about",
    {
      tabindex: -1,
      "aria-label": "Show payload",
      title: "Show payload (I)",
      onclick: () => showDetails(item),
    },
    "i",
  );
  return h(
    "li.card",
    { tabindex: -1, "data-id": item.id, "aria-label": nameOf(item) },
    h(
      "div.face",
      { onclick: (event) => selectedText(event) || onpick() },
      picture(item),
      caption(item),
    ),
    h("div.name", {}, idLabel(item.id), details),
    extras,
  );
}

export const caption = (item) => h("span.caption", { dir: "auto" }, item.caption);

/** An id that is too long loses its beginning, since ids tend to differ at their end. */
export const idLabel = (id) =>
  h("span.id", { title: id }, h("span", { dir: "rtl" }, h("bdi", { dir: "ltr" }, id)));

export const nameOf = (item) => [item.id, item.caption].filter(Boolean).join(": ");

export function showDetails(item) {
  fill(
    document.getElementById("details"),
    h("h2", {}, item.id),
    picture(item),
    h("pre", {}, JSON.stringify(item.fields, null, 2)),
    h("form", { method: "dialog" }, h("button", { autofocus: true }, "Close")),
  ).showModal();
}

export function picture(item) {
  const onload = ({ target }) =>
    target.classList.toggle("crisp", target.naturalWidth <= CRISP_UP_TO);
  const onerror = ({ target }) => target.replaceWith(h("span.broken", {}, "Unreadable picture"));
  return (
    item.picture && h("img", { src: item.picture, alt: "", draggable: "false", onload, onerror })
  );
}
