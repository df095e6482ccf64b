// Rules for the pointer that hold on the whole page.

/** Whether the press that made this click selected some of its element's text. */
export function selectedText({ currentTarget }) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(currentTarget, true);
}

export function tameClicks() {
  // A double click acts once. By its second click, something else may lie under the pointer.
  const once = (event) => {
    if (event.detail < 2 || event.target.closest("input, [data-repeats]")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", once, { capture: true });

  // Its second press may fall outside a dialog that the first opened, and must not close it.
  let presses = 0;
  addEventListener("mousedown", ({ detail }) => (presses = detail));
  for (const next of ["pointerdown", "keydown"]) addEventListener(next, () => (presses = 0));
  addEventListener("cancel", (event) => presses > 1 && event.preventDefault(), { capture: true });

  // A clicked button does not take the focus, or the next Enter would click it again.
  addEventListener(
    "mousedown",
    (event) => event.target.closest("button") && event.preventDefault(),
  );
}
