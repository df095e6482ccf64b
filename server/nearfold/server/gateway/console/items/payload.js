// What to show of an item. A payload is anyone's text: it gives strings, and one kind of picture.

// Pictures that are whole within the payload and can hold no script: no address, and no SVG.
const PICTURE = /^data:image\/(png|jpeg|webp|gif);base64,[A-Za-z0-9+/\r\n]+={0,2}\s*$/;
const CAPTION_FIELDS = ["text", "title", "name", "label", "caption", "description", "content"];
const LONGEST_CAPTION = 600; // More than a card has room for; a payload may have a megabyte.

/** The API's columns of items as a list. An item's `fields` are its `payload` less its picture. */
export function itemsOf(columns) {
  return (columns?.ids ?? []).map((id, at) => itemOf(id, columns.payloads[at]));
}

export function itemOf(id, payload = "{}") {
  const whole = JSON.parse(payload, keepDigits);
  const image = keysNamed(whole, "image").find((key) => isPicture(whole[key]));
  const fields = Object.fromEntries(Object.entries(whole).filter(([key]) => key !== image));
  const caption = captionOf(fields).slice(0, LONGEST_CAPTION);
  return { id, picture: image && whole[image], caption, fields, payload: whole };
}

const isPicture = (value) => typeof value === "string" && PICTURE.test(value);

const isBlank = (value) => typeof value === "string" && !value.trim();

/** The keys that spell `name` in any case. */
const keysNamed = (fields, name) => Object.keys(fields).filter((key) => key.toLowerCase() === name);

/** A number stays as it was written, since JavaScript's would round a 64-bit integer. */
function keepDigits(_, value, { source }) {
  return typeof value === "number" ? JSON.rawJSON(source) : value;
}

function captionOf(fields) {
  const keys = CAPTION_FIELDS.flatMap((name) => keysNamed(fields, name));
  const named = keys.map((key) => fields[key] ?? "").find((value) => !isBlank(value));
  if (named === undefined) return Object.keys(fields).length ? JSON.stringify(fields) : "";
  return typeof named === "string" ? named : JSON.stringify(named);
}
