// What a typed value may mean. A card shows 7 and "7" alike, so a bare 7 means both.

const NULL = /^(null|none)$/i;
const BOOLEAN = /^(true|false)$/i;
const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const DATE = /^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ](\d\d?)(:\d\d.*))?$/;

/** A word's readings, likeliest first. Each has its `kind`, and the API's `scalar`. */
export function readings({ text, quoted }) {
  const date = dateOf(text);
  const number = text.replace(/^−/, "-");
  return [
    !quoted && NULL.test(text) && { kind: "null", scalar: { null: true } },
    !quoted && BOOLEAN.test(text) && { kind: "boolean", scalar: { boolean: /^t/i.test(text) } },
    !quoted && NUMBER.test(number) && { kind: "number", scalar: numberOf(number) },
    date && { kind: "date", scalar: { text: date } },
    date !== text && { kind: "string", scalar: { text } },
  ].filter(Boolean);
}

/** Whole numbers travel as strings, which keeps all their 64 bits. */
function numberOf(text) {
  const whole = /^[-+]?\d+$/.test(text) ? BigInt(text) : null;
  if (whole !== null && whole >= -(2n ** 63n) && whole < 2n ** 64n) {
    return { [whole < 2n ** 63n ? "integer" : "unsignedInteger"]: String(whole) };
  }
  const number = Number(text);
  return { number: Number.isFinite(number) ? number : String(number) }; // JSON has no infinity.
}

/** A day that exists, and any time after it, as ISO 8601 has them. */
function dateOf(text) {
  const [, year, month, day, hour, rest] = DATE.exec(text) ?? [];
  if (!year) return undefined;
  const date = `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}`;
  if (!new Date(date).toJSON()?.startsWith(date)) return undefined;
  if (!hour) return date;
  return `${date}${text.includes("T") ? "T" : " "}${hour.padStart(2, "0")}${rest}`;
}
