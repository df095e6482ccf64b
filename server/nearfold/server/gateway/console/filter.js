// Turns what is typed in the filter box into the API's Filter.
//
//   any  = all {"or" all}
//   all  = test {"and" test}
//   test = "not" test | "(" any ")" | "has" field | field operator value {"," value}

const TOKEN = /"(?:[^"\\]|\\.)*"|[<>!=]=|[<>=(),]|[^\s<>!=(),"]+|\S/g;
const WORD = /^(".*"|[^<>!=(),"]+)$/s;
const NUMBER = /^-?\d+(\.\d+)?(e[-+]?\d+)?$/i;
const BOUNDS = new Map([
  [">", "gt"],
  [">=", "gte"],
  ["<", "lt"],
  ["<=", "lte"],
]);
const LISTS = new Map([
  ["=", "oneOf"],
  ["==", "oneOf"],
  ["!=", "notOneOf"],
]);

/** Returns undefined for blank text. Throws a `SyntaxError` that says what is missing. */
export function parseFilter(text = "") {
  const tokens = text.match(TOKEN) ?? [];
  const take = (word) => tokens[0]?.toLowerCase() === word && tokens.shift();

  function missing(what) {
    const found = tokens.length ? `, not ${tokens[0]}` : " at its end";
    throw new SyntaxError(`the filter needs ${what}${found}`);
  }

  function word(what) {
    return WORD.test(tokens[0] ?? "") ? tokens.shift() : missing(what);
  }

  function series(separator, read) {
    const parts = [read()];
    while (take(separator)) parts.push(read());
    return parts;
  }

  function test() {
    if (take("not")) return { noneOf: { filters: [test()] } };
    if (take("has")) return { field: unquoted(word("a field")), exists: true };
    if (take("(")) {
      const inner = any();
      return take(")") ? inner : missing("a closing bracket");
    }
    const field = unquoted(word("a field"));
    const [bound, list] = [BOUNDS.get(tokens[0]), LISTS.get(tokens[0])];
    if (!bound && !list) missing("one of = != < <= > >=");
    tokens.shift();
    if (bound) return { field, range: { [bound]: readings(word("a number or a date"))[0] } };
    return { field, [list]: { values: series(",", () => readings(word("a value"))).flat() } };
  }

  const all = () => combined("allOf", series("and", test));
  const any = () => combined("anyOf", series("or", all));

  if (!tokens.length) return undefined;
  const filter = any();
  return tokens.length ? missing('"and" or "or" between tests') : filter;
}

const combined = (kind, filters) => (filters.length > 1 ? { [kind]: { filters } } : filters[0]);

const unquoted = (word) => (word[0] === '"' ? word.slice(1, -1).replace(/\\(.)/g, "$1") : word);

/** What a value may mean. A card shows 7 and "7" alike, so a bare 7 finds both. */
function readings(word) {
  const text = { text: unquoted(word) };
  if (word === "null") return [{ null: true }, text];
  if (word === "true" || word === "false") return [{ boolean: word === "true" }, text];
  return NUMBER.test(word) ? [numberOf(word), text] : [text];
}

/** Whole numbers travel as strings, which keeps all their 64 bits. */
function numberOf(word) {
  const whole = /^-?\d+$/.test(word) ? BigInt(word) : null;
  if (whole === null || whole < -(2n ** 63n) || whole >= 2n ** 64n) return { number: Number(word) };
  return { [whole < 2n ** 63n ? "integer" : "unsignedInteger"]: String(whole) };
}
