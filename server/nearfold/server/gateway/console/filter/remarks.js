// Names the words in a filter that no item has as a value. Such a filter is sound, so it is applied
// all the same, but it is likelier to hold a slip.

import { fieldName, textValue } from "./format.js";
import { readings } from "./values.js";

const MOST_CHECKED = 8;

/** Sentences, one for each such word. */
export async function remarksOn(filter, fields) {
  const remarks = await Promise.all(wordsIn(filter).slice(0, MOST_CHECKED).map(remarkOn));
  return remarks.filter(Boolean);

  async function remarkOn({ field, text }) {
    if (await fields.anyMatch({ field, equals: { text } })) return "";
    const nearest = await fields.nearestValue(field, text);
    const advice = nearest === undefined ? "" : ` Did you mean ${textValue(nearest)}?`;
    return `No item has ${fieldName(field)} = ${textValue(text)}.${advice}`;
  }
}

/** The values that can only be text, each with its field. */
function wordsIn({ field, allOf, anyOf, noneOf, oneOf, notOneOf }) {
  const parts = (allOf ?? anyOf ?? noneOf)?.filters;
  if (parts) return parts.flatMap(wordsIn);
  const isWord = ({ text }) => text && readings({ text })[0].kind === "string";
  return ((oneOf ?? notOneOf)?.values ?? []).filter(isWord).map(({ text }) => ({ field, text }));
}
