// Reads what is typed in the filter box into a tree.
//
//   any    = all {"or" all}
//   all    = test {"and" test}
//   test   = "not" test | "(" any ")" | "has" field | field operator values
//   values = value {"," value}, with or without brackets around them
//
// A node is `{join, parts}`, or a test: `{field, operator, values}`. A field and each value is a
// word, `{text, quoted}`.

const QUOTED = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`|“[^”]*”|‘[^’]*’/;
const DATE_AND_TIME = /\d{4}[-/]\d\d?[-/]\d\d? \d\d?:[\d:.+Z-]+/;
const BARE = /[^\s<>!=≤≥≠()[\]{},&|"'`“‘][^\s<>!=≤≥≠()[\]{},&|"]*/;
const SIGN = /[<>!=]=|<>|&&|\|\||\S/;
const TOKEN = new RegExp(
  `(?<quoted>${QUOTED.source})|(?<bare>${DATE_AND_TIME.source}|${BARE.source})|${SIGN.source}`,
  "gs",
);
const OPENING_QUOTE = /^["'`“‘]$/;
const THOUSANDS = /^[-+]?[1-9]\d{0,2}(,\d{3})+(?!\d)/;

/** The spellings of each operator. One that begins another comes after it. */
const OPERATORS = {
  notOneOf: ["!=", "<>", "≠", "not in", "is not"],
  oneOf: ["=", "==", "in", "is"],
  gt: [">"],
  gte: [">=", "≥"],
  lt: ["<"],
  lte: ["<=", "≤"],
  text: ["contains"],
  prefix: ["starts with"],
};
const BRACKETS = [
  ["(", ")"],
  ["[", "]"],
];

/** A filter that cannot be read, or that cannot mean what its author meant. */
export class FilterError extends Error {
  /** `needs` is what the grammar wanted where the text ended. */
  constructor(message, needs) {
    super(message);
    this.needs = needs;
  }
}

export const A_FIELD = "a field";

/** Returns undefined for blank text. Throws a `FilterError` that says what is wrong. */
export function parse(text = "") {
  const tokens = [...text.matchAll(TOKEN)];

  /** Takes the first of these spellings that comes next. */
  function take(...spellings) {
    const comes = (words) => words.every((word, at) => tokens[at]?.[0].toLowerCase() === word);
    const words = spellings.map((spelling) => spelling.split(" ")).find(comes);
    return Boolean(words && tokens.splice(0, words.length));
  }

  function missing(what, advice = "") {
    const [next] = tokens;
    if (!next) throw new FilterError(`the filter needs ${what} at its end`, what);
    if (OPENING_QUOTE.test(next[0])) {
      throw new FilterError(`the quote that opens ${text.slice(next.index)} is not closed`);
    }
    throw new FilterError(`the filter needs ${what}, not ${next[0]}${advice}`);
  }

  function word(what) {
    const { quoted, bare } = tokens[0]?.groups ?? {};
    if (!quoted && !bare) missing(what);
    tokens.shift();
    return { text: bare ?? quoted.slice(1, -1).replace(/\\(["'\\])/g, "$1"), quoted: !bare };
  }

  /** 1,200 may be one number or two. In brackets it is two, but no list has one such as 000. */
  function value(bracketed) {
    const [number] = THOUSANDS.exec(text.slice(tokens[0]?.index ?? text.length)) ?? [];
    if (number && (!bracketed || number.includes(",0"))) {
      const advice = bracketed ? "" : ", or put a list in brackets";
      throw new FilterError(`write ${number} without commas${advice}`);
    }
    return word("a value");
  }

  function series(read, ...separators) {
    const parts = [read()];
    while (take(...separators)) parts.push(read());
    return parts;
  }

  const closed = (inner, bracket) => (take(bracket) ? inner : missing("a closing bracket"));

  function values() {
    const [, closing] = BRACKETS.find(([opening]) => take(opening)) ?? [];
    const list = series(() => value(Boolean(closing)), ",");
    return closing ? closed(list, closing) : list;
  }

  function test() {
    if (take("not", "!")) return { join: "noneOf", parts: [test()] };
    if (take("has")) return { field: word(A_FIELD), operator: "exists", values: [] };
    if (take("(")) return closed(any(), ")");
    const field = word(A_FIELD);
    const operator =
      Object.keys(OPERATORS).find((name) => take(...OPERATORS[name])) ??
      missing(`one of = != < <= > >= contains, or starts with, after ${field.text}`);
    return { field, operator, values: /oneOf/i.test(operator) ? values() : [value()] };
  }

  const all = () => joined("allOf", series(test, "and", "&&", "&"));
  const any = () => joined("anyOf", series(all, "or", "||", "|"));

  if (!tokens.length) return undefined;
  const tree = any();
  if (!tokens.length) return tree;
  return missing('"and" or "or" between tests', "; put a value with spaces or signs in quotes");
}

const joined = (join, parts) => (parts.length > 1 ? { join, parts } : parts[0]);

export const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;

/** Whether `text` is read as one word without quotes, and not as part of the grammar. */
export const isBare = (text) =>
  BARE.exec(text)?.[0] === text && !/^(not|has|and|or|in|is)$/i.test(text);
