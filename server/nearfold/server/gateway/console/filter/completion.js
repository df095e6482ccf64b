// Offers the names of fields while one is being typed in the filter box.

import { counted, fill, h } from "../shell/dom.js";
import { fieldName } from "./format.js";
import { A_FIELD, parse } from "./syntax.js";

const MOST_OFFERS = 8;

/** Makes `input` a combobox, and returns its list. */
export function completion(input, fields) {
  const list = h("ul.offers", { id: "offers", role: "listbox", hidden: true });
  let offers = [];
  let chosen = -1;

  function show(paths, at = -1) {
    [offers, chosen] = [paths, at];
    const option = ({ path, count }, index) =>
      h(
        "li",
        {
          id: `offer-${index}`,
          role: "option",
          "aria-selected": String(index === chosen),
          onmousedown: (event) => event.preventDefault(), // The focus stays in the box.
          onclick: () => accept(path),
        },
        h("span", {}, path),
        h("small", {}, counted(count, "item")),
      );
    fill(list, offers.map(option)).hidden = !offers.length;
    input.ariaExpanded = String(!list.hidden);
    input.setAttribute("aria-activedescendant", list.children[chosen]?.id ?? "");
  }

  async function offer() {
    const known = await fields.list().catch(() => []); // Applying the filter reports the failure.
    const typed = document.activeElement === input ? fieldAtCaret(input) : undefined;
    show(typed === undefined ? [] : matching(known, typed.toLowerCase()));
  }

  function accept(path) {
    const caret = input.selectionStart;
    const rest = /^[^\s<>!=()]*\s?/.exec(input.value.slice(caret))[0];
    const start = caret - (fieldAtCaret(input) ?? "").length;
    input.setRangeText(`${fieldName(path)} `, start, caret + rest.length, "end");
    show([]);
  }

  function pressed(event) {
    if (!offers.length || event.shiftKey) return;
    const step = { ArrowDown: 1, ArrowUp: chosen < 0 ? 0 : -1 }[event.key];
    const completes = event.key === "Tab" && fieldAtCaret(input);
    if (step !== undefined) show(offers, (chosen + step + offers.length) % offers.length);
    else if (event.key === "Escape") show([]);
    else if (completes || (chosen >= 0 && ["Tab", "Enter"].includes(event.key))) {
      accept(offers[Math.max(chosen, 0)].path);
    } else return;
    event.preventDefault();
  }

  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false" });
  input.setAttribute("aria-controls", list.id);
  input.addEventListener("input", offer);
  input.addEventListener("click", offer);
  input.addEventListener("keydown", pressed);
  input.addEventListener("blur", () => show([]));
  return list;
}

/** The word before the caret, if the grammar has a field there. */
function fieldAtCaret({ value, selectionStart }) {
  const [, before, word] = /^(.*?)([^\s(!&|]*)$/s.exec(value.slice(0, selectionStart));
  try {
    return parse(before) ? undefined : word;
  } catch (error) {
    return error.needs === A_FIELD ? word : undefined;
  }
}

/** The fields that begin with `typed`, and then those that hold it. */
function matching(fields, typed) {
  const position = ({ path }) => path.toLowerCase().indexOf(typed);
  return fields
    .filter((field) => position(field) >= 0)
    .sort((a, b) => Math.sign(position(a)) - Math.sign(position(b)))
    .slice(0, MOST_OFFERS);
}
