// Builds elements. Strings become text nodes, so nothing here is ever parsed as HTML.

/** `h("a.quiet", {href, onclick}, "text", child)`. Absent and false values are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isGiven(value)) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

/** Replaces an element's children. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isGiven));
  return element;
}

/** A key's name beside the control that it works. */
export const hint = (key) => h("kbd", { "aria-hidden": true }, key);

/** Stands where there is nothing to show, and says why and what to do. */
export const notice = (title, ...advice) => h("div.notice", {}, h("h2", {}, title), advice);

export const grouped = (count) => Number(count).toLocaleString("en");

/** `counted(1200, "item")` is "1,200 items". */
export function counted(count, noun) {
  return `${grouped(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;
}

/** A labelled field for text that is not prose, which the browser must not correct. */
export const textField = (label, attributes) =>
  h("input", {
    "aria-label": label,
    placeholder: label,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });

/** A submit handler that stays on the page and gives `action` the form's fields. */
export const submitting = (action) => (event) => {
  event.preventDefault();
  action(Object.fromEntries(new FormData(event.target)));
};

const isGiven = (value) => value !== undefined && value !== null && value !== false;
