// What to show of an item. A payload is anyone's text: it gives strings, and one kind of picture.

// Pictures that are whole within the payload and can hold no script: no address, and no SVG.
const PICTURE = /^data:image\/(png|jpeg|webp|gif);base64,[A-Za-z0-9+/\r\n]+={0,2}\s*$/;
const CAPTION_FIELDS = ["text", "title", "name", "label"];
const LONGEST_CAPTION = 600; // More than a card has room for; a payload may have a megabyte.

/** The API's columns of items as a list of `{id, picture, caption, fields}`. */
export function itemsOf(columns) {
  return (columns?.ids ?? []).map((id, at) => itemOf(id, columns.payloads[at]));
}

export function itemOf(id, payload = "{}") {
  const fields = JSON.parse(payload, keepDigits);
  const picture = typeof fields.image === "string" && PICTURE.test(fields.image) && fields.image;
  if (picture) delete fields.image;
  return { id, picture, fields, caption: captionOf(fields).slice(0, LONGEST_CAPTION) };
}

/** A number stays as it was written, since JavaScript's would round a 64-bit integer. */
function keepDigits(_, value, { source }) {
  return typeof value === "number" ? JSON.rawJSON(source) : value;
}

function captionOf(fields) {
  const named = CAPTION_FIELDS.map((name) => fields[name] ?? "").find((value) => value !== "");
  if (named === undefined) return Object.keys(fields).length ? JSON.stringify(fields) : "";
  return typeof named === "string" ? named : JSON.stringify(named);
}
