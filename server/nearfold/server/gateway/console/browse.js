// The Browse view: a collection's items in order of id, under a filter.

import { call } from "./api.js";
import { card } from "./cards.js";
import { counted, fill, h, hint, notice, submitting } from "./dom.js";
import { parseFilter } from "./filter.js";
import { Grid } from "./grid.js";
import { itemsOf } from "./payload.js";
import { go, link } from "./route.js";
import { bindKeys } from "./shortcuts.js";
import { startSession } from "./start.js";
import { attempt, sentence, wasAbandoned } from "./tasks.js";

const PAGE_SIZE = 96;
const METRICS = { METRIC_L2: "Euclidean", METRIC_COSINE: "cosine", METRIC_DOT: "dot product" };

export async function browse(root, { collection, where = "", show }, signal) {
  const start = (id) => startSession(id, signal);
  const grid = new Grid("Items", (item) => card(item, () => start(item.id)), signal);
  const box = filterBox(where);
  const summary = h("p.summary", { role: "status" });
  const more = h("button.more", { onclick: () => attempt(root, showMore) }, "Show more");
  let filter, pageToken;

  async function readPage() {
    const request = { collection, filter, pageSize: PAGE_SIZE, pageToken };
    const reply = await call("Item/Scroll", request, signal);
    const items = itemsOf(reply.items);
    grid.append(items);
    pageToken = reply.nextPageToken;
    more.hidden = !pageToken;
    return items;
  }

  const showMore = async () => grid.focus((await readPage())[0]?.id);

  const { collection: info } = await call("Collection/GetCollection", { collection }, signal);
  const toolbar = h("div.bar", {}, box.element, idBox(start));
  fill(root, toolbar, box.fault, summary);
  bindKeys({ "/": box.focus, enter: () => grid.current && start(grid.current.id) }, signal);

  try {
    filter = parseFilter(where);
    const [{ count }] = await Promise.all([
      call("Item/Count", { collection, filter }, signal),
      readPage(),
    ]);
    fill(summary, described(info, filter && count));
  } catch (error) {
    if (!where || wasAbandoned(error)) throw error;
    return box.refuse(error);
  }

  if (!grid.items.length) {
    root.append(Number(info.count) ? noMatch() : noItems(collection));
    return box.focus();
  }
  if (grid.items.some((item) => item.picture)) toolbar.append(layoutSwitch(show));
  summary.append(h("span.advice", {}, "Pick an item to find more like it."));
  root.append(grid.element, more);
  grid.move(0);
}

function filterBox(where) {
  const input = h("input", {
    name: "where",
    type: "search",
    value: where,
    "aria-label": "Filter",
    placeholder: "Filter, such as: label = 3, 8 and year >= 2020",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  });
  const fault = h("p.error", { role: "alert", hidden: true });

  function focus() {
    input.focus();
    input.select();
  }

  function refuse(error) {
    fill(fault, sentence(error)).hidden = false;
    input.ariaInvalid = "true";
    input.focus();
  }

  function apply({ where }) {
    try {
      parseFilter(where);
    } catch (error) {
      return refuse(error);
    }
    fault.hidden = true;
    input.ariaInvalid = "false";
    go({ where: where.trim() });
  }

  const button = h("button", {}, "Filter", hint("/"));
  const element = h(
    "form.bar.filter",
    { role: "search", onsubmit: submitting(apply) },
    input,
    button,
  );
  return { element, fault, focus, refuse };
}

function idBox(start) {
  return h(
    "form.bar.by-id",
    { onsubmit: submitting(({ item }) => start(item)) },
    h("input", {
      name: "item",
      "aria-label": "Item id",
      placeholder: "Item id",
      autocomplete: "off",
      required: true,
    }),
    h("button", {}, "Start"),
  );
}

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

function described({ count, settings, generation }, matching) {
  const share = matching && `${Number(matching).toLocaleString("en")} of `;
  const facts = [
    counted(settings.dim, "dimension") +
      (generation ? `, reduced to ${generation.reducedDim}` : ""),
    METRICS[settings.metric],
  ];
  return [h("strong", {}, share, counted(count, "item")), h("span", {}, facts.join(" · "))];
}

const noMatch = () =>
  notice("No item matches this filter", h("a", { href: link({ where: "" }) }, "Clear the filter"));

const noItems = (collection) =>
  notice("This collection is empty", h("pre", {}, `nearfold import ${collection} FILE`));
