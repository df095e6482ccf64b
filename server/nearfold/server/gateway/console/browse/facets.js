// The collection's fields, each with its commonest values under the filter. A click on a value
// adds it to the filter, or takes it out again.

import { fieldName, terms, textValue } from "../filter/format.js";
import { fill, grouped, h } from "../shell/dom.js";
import { link } from "../shell/route.js";
import { sentence } from "../shell/tasks.js";

const MOST_FIELDS = 50;
const MOST_VALUES = 12;
const OPEN_AT_FIRST = 3; // The server reads every payload for each field that it is asked about.
const LONGEST_VALUE = 200; // Anything longer is prose or a picture.

/** The fields that were last unfolded, by collection. */
const lastOpen = new Map();

/** `items` are some that match. They hint at the fields whose values are worth counting. */
export function facets(fields, filter, items) {
  const body = h("div");
  const wide = matchMedia("(min-width: 901px)").matches;
  const element = h("details.facets", { open: wide }, h("summary", {}, "Fields"), body);
  const inForce = filter ? terms(filter) : [];

  function entry(path, { value, count }) {
    const parsed = JSON.parse(value);
    const isText = typeof parsed === "string";
    const term = `${fieldName(path)} = ${isText ? textValue(parsed) : value}`;
    const on = inForce.includes(term);
    const where = (on ? inForce.filter((one) => one !== term) : [...inForce, term]).join(" and ");
    return h(
      "a",
      { href: link({ where, id: "" }), title: term, "aria-current": on && "true" },
      h("span", { dir: "auto" }, (isText && parsed) || value),
      h("small", {}, grouped(count)),
    );
  }

  async function values(path) {
    const facets = await fields.facets(path, MOST_VALUES, filter);
    const short = facets.filter(({ value }) => value.length <= LONGEST_VALUE);
    return short.length ? short.map((one) => entry(path, one)) : h("small", {}, "No short values.");
  }

  function section(path, open) {
    const list = h("div.values");
    const ontoggle = async ({ target }) => {
      const opened = [...body.querySelectorAll("[open]")].map(({ dataset }) => dataset.path);
      lastOpen.set(fields.collection, opened);
      if (target.open) fill(list, await values(path).catch(failure));
    };
    return h("details", { open, ontoggle, "data-path": path }, h("summary", {}, path), list);
  }

  async function sections() {
    const commonest = (await fields.list()).filter(isCountable).sort((a, b) => b.count - a.count);
    const paths = commonest.slice(0, MOST_FIELDS).map(({ path }) => path);
    if (!paths.length) return h("small", {}, "The payloads have no fields to count.");
    const open =
      lastOpen.get(fields.collection) ??
      paths.filter((path) => repeats(items, path)).slice(0, OPEN_AT_FIRST);
    return paths.map((path) => section(path, open.includes(path) || isTested(inForce, path)));
  }

  sections()
    .catch(failure)
    .then((content) => fill(body, content));
  return element;
}

const failure = (error) => h("p.error", {}, sentence(error));

const isCountable = ({ path, kinds }) =>
  path.toLowerCase() !== "image" && ["string", "number", "boolean", "date"].some((k) => k in kinds);

const isTested = (inForce, path) => inForce.some((term) => term.startsWith(`${fieldName(path)} `));

/** Whether items tend to share their values of a field. */
function repeats(items, path) {
  const within = (fields) => path.split(".").reduce((value, name) => value?.[name], fields);
  const values = items.flatMap(({ fields }) => fields[path] ?? within(fields) ?? []);
  return new Set(values.map((value) => JSON.stringify(value))).size < 0.75 * values.length;
}
