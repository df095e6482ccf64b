// The filter box. The filter in force is the route's `where`, and the box is only a way to set it.

import { fill, h, hint, submitting, textField } from "../shell/dom.js";
import { go } from "../shell/route.js";
import { bindKeys } from "../shell/shortcuts.js";
import { sentence } from "../shell/tasks.js";
import { completion } from "./completion.js";
import { readFilter } from "./read.js";
import { remarksOn } from "./remarks.js";
import { FilterError } from "./syntax.js";

export class FilterBox {
  /** `alongside` gives the other changes to the route that are applied with the filter. */
  constructor(where, fields, signal, alongside = () => ({})) {
    const placeholder = "Filter, such as: label = 3, 8 and year >= 2020";
    const input = textField("Filter", { name: "where", value: where, placeholder });
    const clear = h("button.quiet", { type: "button", onclick: () => go({ where: "" }) }, "Clear");
    Object.assign(this, { where, fields, input });
    this.notes = h("div.notes");
    this.element = h(
      "form.bar.filter",
      { onsubmit: submitting(() => go({ where: this.typed, id: "", ...alongside() })) },
      h("div.combobox", {}, input, completion(input, fields)),
      Boolean(where) && clear,
      h("button", {}, "Filter", hint("/")),
    );
    input.addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || event.defaultPrevented) return;
      input.value = where;
      input.blur();
    });
    bindKeys({ "/": () => (input.focus(), input.select()) }, signal);
  }

  get typed() {
    return this.input.value.trim();
  }

  /** The filter in force, as the API's Filter. Remarks on it appear under the box when ready. */
  async read() {
    const filter = await readFilter(this.where, this.fields);
    if (filter) this.#remark();
    return filter;
  }

  async #remark() {
    const remarks = await remarksOn(this.where, this.fields).catch(() => []); // Only advice.
    const lines = remarks.map((remark) => h("p.remark", {}, remark));
    if (!this.input.ariaInvalid) fill(this.notes, lines);
  }

  /** Shows `error` under the box if the filter is its cause, and throws it otherwise. */
  refuse(error) {
    const refused = error.code === "INVALID_ARGUMENT" && this.where;
    if (!(error instanceof FilterError || refused)) throw error;
    fill(this.notes, h("p.error", { role: "alert" }, sentence(error)));
    this.input.ariaInvalid = "true";
    this.input.focus();
    this.input.selectionStart = this.input.value.length;
  }
}
