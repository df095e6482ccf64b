// Writes the API's Filter in the syntax of the filter box.

import { isBare, quoted } from "./syntax.js";
import { readings } from "./values.js";

const BOUNDS = { gt: ">", gte: ">=", lt: "<", lte: "<=" };

export const format = (filter) => (filter ? terms(filter).join(" and ") : "");

/** What must all hold, each in a form that can stand beside an "and". */
export function terms(filter) {
  const { allOf, anyOf, noneOf, ids, equals, notEquals, oneOf, notOneOf, range } = filter;
  if (allOf) return allOf.filters.flatMap(terms);
  if (anyOf) return [`(${anyOf.filters.map(format).join(" or ")})`];
  if (noneOf) return noneOf.filters.map((part) => `not ${asOne(terms(part))}`);
  if (ids) return [`$id = ${list(ids.ids.map(textValue))}`];
  const field = fieldName(filter.field);
  if (equals || oneOf) return [`${field} = ${values(oneOf?.values ?? [equals])}`];
  if (notEquals || notOneOf) return [`${field} != ${values(notOneOf?.values ?? [notEquals])}`];
  if (range) {
    return Object.entries(range).map(([bound, to]) => `${field} ${BOUNDS[bound]} ${value(to)}`);
  }
  if ("text" in filter) return [`${field} contains ${quoted(filter.text)}`];
  if ("prefix" in filter) return [`${field} starts with ${quoted(filter.prefix)}`];
  return [`${filter.exists ? "" : "not "}has ${field}`];
}

export const fieldName = (path) => (isBare(path) && path !== "$id" ? path : quoted(path));

/** Text is quoted if it could be read as anything else. */
export const textValue = (text) =>
  isBare(text) && readings({ text }).length === 1 ? text : quoted(text);

const asOne = (parts) => (parts.length > 1 ? `(${parts.join(" and ")})` : parts[0]);

const list = (words) => words.join(", ") || "[]";

/** A bare 7 stands for "7" as well, which is then not written twice. */
function values(scalars) {
  const bare = new Set(scalars.filter((scalar) => !("text" in scalar)).map(value));
  return list(scalars.filter(({ text }) => !bare.has(text)).map(value));
}

function value(scalar) {
  if ("text" in scalar) return textValue(scalar.text);
  return scalar.null ? "null" : String(Object.values(scalar)[0]);
}
