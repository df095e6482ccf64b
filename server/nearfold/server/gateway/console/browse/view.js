// The Browse view: a collection's items under a filter, from any of which a session can start.

import { FilterBox } from "../filter/box.js";
import { Fields } from "../filter/fields.js";
import { card } from "../items/cards.js";
import { Grid } from "../items/grid.js";
import { startSession } from "../session/start.js";
import { call } from "../shell/api.js";
import { counted, fill, grouped, h, notice, submitting, textField } from "../shell/dom.js";
import { Place } from "../shell/place.js";
import { go, link } from "../shell/route.js";
import { bindKeys } from "../shell/shortcuts.js";
import { attempt } from "../shell/tasks.js";
import { importAdvice } from "../shell/welcome.js";
import { facets } from "./facets.js";
import { PAGE_SIZE, pages } from "./pages.js";

const METRICS = { METRIC_L2: "Euclidean", METRIC_COSINE: "cosine", METRIC_DOT: "dot product" };

export async function browse(root, { collection, where = "", text, id, show }, signal) {
  const { collection: info } = await call("Collection/GetCollection", { collection }, signal);
  const fields = new Fields(collection, signal);
  const words = textField("Search for words", { name: "text", value: text });
  // What both boxes show must count, whichever of them gets the Enter.
  const typed = () => ({ text: words.value.trim(), where: box.typed, id: "" });
  const box = new FilterBox(where, fields, signal, typed);
  const searchable = info.settings.textFields.length > 0 || Boolean(text);
  const search = searchable && searchBox(words, () => go(typed()));
  const toolbar = h("div.bar.tools", {}, search, box.element, idBox(id));
  const draw = (...content) => fill(root, toolbar, box.notes, content);
  if (!Number(info.count)) return draw(empty(collection));

  const place = new Place("browse", [collection, where, text, id], signal);
  const start = (query) => startSession({ collection, filter, ...query }, signal);
  const grid = new Grid("Items", (item) => card(item, () => start({ id: item.id })), signal);
  const more = h("button.more", { onclick: () => attempt(root, showMore) }, "Show more");
  let filter, next, matching;

  async function extendTo(count) {
    while (!more.hidden && grid.items.length < count) {
      const page = await next(count - grid.items.length);
      grid.append(page.items);
      more.hidden = !page.more;
    }
  }

  async function showMore() {
    const before = grid.items.length;
    await extendTo(before + PAGE_SIZE);
    place.keep({ count: grid.items.length });
    grid.focus(grid.items[before]?.id);
  }

  try {
    filter = await box.read();
    next = pages({ collection, filter, text, id }, signal);
    [matching] = await Promise.all([
      filter && call("Item/Count", { collection, filter }, signal),
      extendTo(place.kept.count ?? PAGE_SIZE),
    ]);
  } catch (error) {
    draw();
    return box.refuse(error);
  }

  const found = grid.items.length > 0;
  const summary = h(
    "p.summary",
    { role: "status" },
    described(info, matching?.count, !id && text),
    id && found && h("a", { href: link({ id: "" }) }, "Back to the list"),
    found && h("span.advice", {}, "Pick an item to find more like it."),
    !id && text && found && fromWords(() => start({ text })),
  );
  if (grid.items.some((item) => item.picture)) toolbar.append(layoutSwitch(show));
  const listing = found ? h("div", {}, grid.element, more) : nothing({ where, text, id });
  draw(summary, h("div.browse", {}, facets(fields, filter, grid.items), listing));
  grid.resume(place);
  const pick = grid.onCurrent((item) => start({ id: item.id }));
  bindKeys({ enter: pick, s: pick }, signal);
}

const searchBox = (input, search) =>
  h(
    "form.bar.words",
    { role: "search", onsubmit: submitting(search) },
    input,
    h("button", {}, "Search"),
  );

const fromWords = (onclick) => h("button.primary", { onclick }, "Start a session from these words");

const idBox = (id) =>
  h(
    "form.bar.by-id",
    { onsubmit: submitting(({ item }) => go({ id: item })) },
    textField("Item id", { name: "item", value: id }),
    h("button", {}, "Go"),
  );

function layoutSwitch(show = "") {
  const choice = (name, value) =>
    h("a", { href: link({ show: value }), "aria-current": show === value && "true" }, name);
  return h(
    "div.switch",
    { role: "group", "aria-label": "Show as" },
    choice("Pictures", ""),
    choice("Text", "text"),
  );
}

function described({ count, settings, generation }, matching, text) {
  const share = matching && `${grouped(matching)} of `;
  const facts = [
    counted(settings.dim, "dimension") +
      (generation ? `, reduced to ${generation.reducedDim}` : ""),
    METRICS[settings.metric],
  ];
  const lead = Boolean(text) && "The best hits among ";
  return [h("strong", {}, lead, share, counted(count, "item")), h("span", {}, facts.join(" · "))];
}

const empty = (collection) => notice("This collection is empty", importAdvice(collection));

function nothing({ where, text, id }) {
  const clear = (field, words) => h("a", { href: link({ [field]: "" }) }, words);
  if (id) return notice(`No item has the id "${id}"`, clear("id", "Back to the list"));
  const none = where ? "No item under this filter" : "No item";
  return notice(
    text ? `${none} has any of these words` : "No item matches this filter",
    text && clear("text", "Clear the search"),
    Boolean(where) && clear("where", "Clear the filter"),
  );
}
