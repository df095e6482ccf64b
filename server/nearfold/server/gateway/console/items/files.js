// Lists of items as files, and on the clipboard. A row is an item with its `mark`, and perhaps
// its `relevance`.

import { h } from "../shell/dom.js";

// As in `nearfold export`: an id that no spreadsheet takes for a formula, a date or another number.
const BARE_ID =
  /^(0|[1-9]\d{0,10}|(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|true$|false$)[a-z][\w./:-]*)$/i;
// Where a formula could begin: also after a sign at which some spreadsheets split a line.
const FORMULA = /(?<=^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g;

export function saveCsv(name, rows) {
  const cells = ({ id, mark, relevance, caption, fields }) => [
    BARE_ID.test(id) ? id : defused(`'${id}`),
    mark,
    String(relevance ?? ""),
    defused(caption),
    JSON.stringify(fields).replaceAll(";", "\\u003b"),
  ];
  const lines = [["id", "mark", "relevance", "caption", "payload_json"], ...rows.map(cells)].map(
    (line) => `${line.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",")}\r\n`,
  );
  save(`${name}.csv`, "text/csv", ["\ufeff", ...lines]); // The mark tells Excel that it is UTF-8.
}

const defused = (text) => text.replace(FORMULA, "'");

export function saveJsonLines(name, rows) {
  const line = ({ id, mark, relevance, payload }) =>
    `${JSON.stringify({ id, mark: mark || null, relevance, payload })}\n`;
  save(`${name}.jsonl`, "application/jsonl", rows.map(line));
}

function save(name, type, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** `navigator.clipboard` is missing from pages that come over plain HTTP. */
export function copy(text) {
  const focused = document.activeElement;
  const holder = document.body.appendChild(h("textarea.offscreen", { readonly: true }, text));
  holder.select();
  const copied = document.execCommand("copy");
  holder.remove();
  focused.focus({ preventScroll: true });
  if (!copied) throw new Error("the browser refused to copy; download a file instead");
}
