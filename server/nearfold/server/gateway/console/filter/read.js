// Turns a typed filter into the API's Filter. It refuses a test that the collection's fields show
// to be a slip, since that would match everything or nothing, and say no more.

import { fieldName } from "./format.js";
import { FilterError, parse } from "./syntax.js";
import { readings } from "./values.js";

const KINDS = {
  number: "numbers",
  date: "dates such as 2024-03-01",
  boolean: "true or false",
  string: "text",
};

/** Returns undefined for blank text. `fields` are the collection's `Fields`. */
export async function readFilter(text, fields) {
  const tree = parse(text);
  return tree && filterOf(tree, fields);
}

/** The Filter for one node of the syntax tree. */
export async function filterOf(node, fields) {
  if (node.join) {
    const filters = [];
    for (const part of node.parts) filters.push(await filterOf(part, fields));
    return { [node.join]: { filters } };
  }
  const { text: path, quoted } = node.field;
  const field = await fields.find(path);
  // A payload's own "id" has the first claim to that name.
  if (!quoted && (path === "$id" || (!field && path.toLowerCase() === "id"))) return idTest(node);
  if (field) return { field: path, ...condition(node, field) };
  const nearest = await fields.nearestPath(path);
  const advice = nearest ? `. Did you mean ${fieldName(nearest)}?` : "";
  throw new FilterError(`no item has the field ${fieldName(path)}${advice}`);
}

function idTest({ operator, values }) {
  const listed = { ids: { ids: values.map(({ text }) => text) } };
  if (operator === "oneOf") return listed;
  if (operator === "notOneOf") return { noneOf: { filters: [listed] } };
  throw new FilterError("an id can be compared only by = and !=");
}

function condition({ operator, values }, field) {
  const [first] = values;
  switch (operator) {
    case "exists":
      return { exists: true };
    case "text":
    case "prefix":
      if (!holds(field, "string") && !holds(field, "date")) throw mismatch(field, first);
      return { [operator]: first.text };
    case "oneOf":
    case "notOneOf":
      return { [operator]: { values: values.flatMap((value) => scalars(field, value)) } };
    default:
      return { range: { [operator]: bound(field, first) } };
  }
}

/** The readings of `value` that `field` can equal. */
function scalars(field, value) {
  const fitting = readings(value).filter(({ kind }) => kind === "null" || holds(field, kind));
  if (!fitting.length) throw mismatch(field, value);
  return fitting.map(({ scalar }) => scalar);
}

function bound(field, value) {
  const ordered = ["number", "date"].filter((kind) => holds(field, kind));
  if (!ordered.length) {
    throw new FilterError(`${holding(field)}, and only numbers and dates have an order`);
  }
  const reading = readings({ text: value.text }).find(({ kind }) => ordered.includes(kind));
  if (!reading) throw mismatch(field, value);
  return reading.scalar;
}

const holds = ({ kinds }, kind) => !kinds || kind in kinds;

function holding(field) {
  const held = Object.keys(KINDS).filter((kind) => holds(field, kind));
  const what = held.map((kind) => KINDS[kind]).join(" and ") || "no plain values";
  return `the field ${fieldName(field.path)} holds ${what}`;
}

function mismatch(field, { text, quoted }) {
  const value = quoted ? `the text "${text}"` : text;
  return new FilterError(`${holding(field)}, so it cannot be compared with ${value}`);
}
