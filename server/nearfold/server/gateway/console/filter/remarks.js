// Names the values in a filter that no item has. Such a filter is sound, so it is applied all the
// same, but it is likelier to hold a slip.

import { textValue } from "./format.js";
import { filterOf } from "./read.js";
import { parse, quoted } from "./syntax.js";

const MOST_CHECKED = 8;

/** Sentences, one for each such value in the typed filter `where`. */
export async function remarksOn(where, fields) {
  const remarks = await Promise.all(valuesIn(parse(where)).slice(0, MOST_CHECKED).map(remarkOn));
  return remarks.filter(Boolean);

  async function remarkOn({ field, value }) {
    const filter = await filterOf({ field, operator: "oneOf", values: [value] }, fields);
    if (await fields.anyMatch(filter)) return "";
    const nearest = filter.field && (await fields.nearestValue(filter.field, value.text));
    const advice = nearest ? ` Did you mean ${textValue(nearest)}?` : "";
    return `No item has ${asTyped(field)} = ${asTyped(value)}.${advice}`;
  }
}

/** The values that are compared by = or !=, each with its field. */
function valuesIn({ parts, field, operator, values }) {
  if (parts) return parts.flatMap(valuesIn);
  return ["oneOf", "notOneOf"].includes(operator) ? values.map((value) => ({ field, value })) : [];
}

const asTyped = (word) => (word.quoted ? quoted(word.text) : word.text);
