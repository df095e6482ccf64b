// What a session started from: its words, its examples and its filter. It can be ended here too.

import { format } from "../filter/format.js";
import { caption, idLabel, picture, showDetails } from "../items/cards.js";
import { h } from "../shell/dom.js";

export function queryOf(session, end) {
  const { examples, options } = session.state;
  const { text } = session.state.session;
  const entry = (item) =>
    h(
      "button.example",
      { disabled: !item.id, title: "Show payload", onclick: () => showDetails(item) },
      picture(item),
      h("span", {}, caption(item), item.id && idLabel(item.id)),
    );
  return [
    h("div.bar", {}, h("h2", {}, "Query"), h("button.quiet", { onclick: end }, "End session")),
    Boolean(text) && h("q", { dir: "auto" }, text),
    examples.map(({ id }) => entry(session.itemOf(id))),
    options.filter && h("p.muted", {}, "Only items where ", h("code", {}, format(options.filter))),
  ];
}
